// Chatting with a policy, and with a second one beside it.

import { list } from "../api.js";
import { fill, h, region } from "../dom.js";
import { ask, card, notice, quoted } from "../parts/basics.js";
import { NO_ROOM, keepTyped, labelled } from "../parts/typed.js";
import { isAdmin } from "../session.js";
import { Conversation, awaits, repliesOf, unpublishedBase } from "./conversation.js";
import { modelOption } from "./names.js";
import { MOST_TOKENS, repliesView } from "./replies.js";

const readPolicies = async () => (await list("v1/models", { kind: "policy" })).items;

/** The starting model comes first, and then the model's other versions. */
function others(version, all) {
  const [{ id, name, lineage }, start] = [version, unpublishedBase(version)];
  const policies = all.filter((each) => each.kind === "policy" && each.id !== id);
  const closeness = (each) => 2 * (each.id === lineage.base) + (each.name === name);
  const sorted = policies.toSorted((a, b) => closeness(b) - closeness(a)).map(modelOption);
  const options = [["", "No second model"], ...(start ? [[start, start]] : []), ...sorted];
  return options.map(([value, label]) => {
    const isBarred = value === start && !isAdmin();
    const remark = value === lineage.base ? ` · starting model${isBarred ? ", for the admin key only" : ""}` : "";
    return { value, label: label + remark, disabled: isBarred };
  });
}

function settings() {
  const number = (attributes) => h("input", { type: "number", ...attributes });
  const temperature = number({ name: "temperature", min: 0, max: 2, step: "any", placeholder: 1 });
  return h(
    "details",
    h("summary", "System prompt, tools and sampling"),
    h(
      ".halves",
      labelled("System prompt", h("textarea", { name: "system", rows: 3 }), "Left empty, each model has its own."),
      labelled("Tools", h("textarea.mono", { name: "tools", rows: 3 }), "A JSON list, as OpenAI's protocol has it."),
      labelled(MOST_TOKENS, number({ name: "max_tokens", min: 1, placeholder: "1,024, or what fits" })),
      labelled("Temperature", temperature, "0 always takes the likeliest token."),
    ),
  );
}

/** Null where the text is not a list of objects. */
function readTools(text) {
  try {
    const tools = JSON.parse(text.trim() || "[]");
    return tools.every((tool) => tool.constructor === Object) ? tools : null;
  } catch {
    return null;
  }
}

export async function chatPanel(version, signal) {
  let known = await readPolicies();
  const talk = new Conversation(version, signal, draw);
  // Other models are read again only when one is about to be chosen. If that fails, the list stays as it is.
  const onfocus = () => readPolicies().then(offer, () => {});
  const other = h("select", { name: "other", onchange: draw, onfocus });
  const message = h("textarea", { name: "message", rows: 2, dir: "auto" });
  const [thread, outlet, status] = [h("ol.thread"), h("div"), h("p.unseen", { role: "status" })];
  const [room, buttons] = [
    region("div", (isKept) => !isKept && notice("warning", NO_ROOM)),
    region(".actions", controls),
  ];
  const models = () => [version.id, other.value].filter(Boolean);
  let drawn = { turns: [], models: "" };
  let offered;

  /** Null, once it has been said why, where they cannot be used. */
  function options() {
    const { system, tools: text, max_tokens: most, temperature } = draft.values();
    const [tools, number] = [readTools(text), (value) => (value === "" ? null : Number(value))];
    const example = '`[{"type": "function", "function": {"name": "search", "parameters": {}}}]`';
    fill(outlet, !tools && notice("error", `“Tools” is not a JSON list of objects. Write it like ${example}.`));
    if (!tools || !form.reportValidity()) return null;
    return { system, tools: tools.length ? tools : null, max_tokens: number(most), temperature: number(temperature) };
  }

  function send() {
    const chosen = !talk.writing.size && message.value.trim() && options();
    if (!chosen) return message.focus();
    talk.say(message.value);
    message.value = "";
    draft.save();
    message.focus();
    for (const model of models()) talk.catchUp(model, chosen);
  }

  function takeBack() {
    message.value = [talk.turns.at(-1).text, message.value].filter(Boolean).join("\n\n");
    draft.save();
    talk.cutAt(talk.turns.length - 1);
    message.focus();
  }

  function controls({ isWriting, hasTurns }) {
    const button = (style, label, onclick, key) => h(`button${style}`, { onclick, "data-key": key }, label);
    const clear = () =>
      ask({
        title: "Start a new conversation?",
        body: h("p", "This one's messages and replies go."),
        confirm: "Start a new one",
        destroys: true,
        action: async () => talk.cutAt(0),
      });
    if (isWriting) return button("", "Stop", () => talk.stop(), "send or stop");
    const more = [button("", "Take back", takeBack), button(".quiet", "New conversation", clear)];
    return [
      button(".primary", "Send", send, "send or stop"),
      hasTurns && more,
      h("span.hint.wide-only", "Ctrl+Enter sends"),
    ];
  }

  function cell(turn, model) {
    const whenReady = (first) => () => {
      const chosen = options();
      if (!chosen) return;
      first?.();
      talk.catchUp(model, chosen);
    };
    const onResult = (index, text) => {
      repliesOf(turn, model).at(-1).tool_calls[index].result = text;
      talk.keep();
    };
    const actions = { onAsk: whenReady(), onResults: whenReady(() => talk.giveResults(model)), onResult };
    // What is typed for a call is no reason to draw its box again.
    const element = region(".side", (state) => repliesView({ ...state, messages: repliesOf(turn, model) }, actions));
    element.update = () => {
      const [writing, next] = [talk.writing.get(model), talk.turns.find((each) => awaits(each, model))];
      const isLast = turn === talk.turns.at(-1);
      const failure = (next ? turn === next : isLast) && talk.errors.get(model);
      element.show({
        model,
        progress: repliesOf(turn, model).map((each) => [each.content, each.reasoning_content, each.ending]),
        isWriting: writing?.turn === turn,
        isNext: !writing && turn === next,
        isLast,
        error: failure && { ...failure, message: failure.message },
      });
    };
    return element;
  }

  function draw() {
    const shown = models();
    if (drawn.models !== String(shown) || drawn.turns !== talk.turns.length) {
      const row = (turn) => {
        const cells = shown.map((model) => cell(turn, model));
        return h("li", h(".said", h(".stat-label", "You"), quoted(turn.text)), h(".answers", cells));
      };
      fill(thread, talk.turns.map(row));
      drawn = { turns: talk.turns.length, models: String(shown) };
    }
    for (const each of thread.querySelectorAll(".side")) each.update();
    const isWriting = talk.writing.size > 0;
    const saying = isWriting ? "Writing." : talk.turns.length ? "Done writing." : "";
    if (status.textContent !== saying) status.textContent = saying;
    buttons.show({ isWriting, hasTurns: talk.turns.length > 0 });
    room.show(talk.isKept);
  }

  function offer(policies) {
    known = policies;
    const [choices, chosen] = [others(version, policies), other.value];
    if (!choices.some(({ value }) => value === chosen)) choices.push({ value: chosen, label: `${chosen} (deleted)` });
    if (offered === JSON.stringify(choices)) return; // or a list that is open would close
    offered = JSON.stringify(choices);
    fill(
      other,
      choices.map(({ label, ...attributes }) => h("option", attributes, label)),
    );
    other.value = chosen;
  }

  // A tool's result has a form of its own in the thread, so only the settings are one.
  const form = h("form", { onsubmit: (event) => event.preventDefault() }, settings());
  form.addEventListener("invalid", () => (form.firstChild.open = true), { capture: true });
  message.onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && send();
  const body = h(
    ".stack.chat",
    labelled("Side by side with", other, "Each model reads your messages and its own replies."),
    thread,
    labelled("Message", message),
    outlet,
    room,
    buttons,
    form,
  );
  offer(known);
  const draft = keepTyped(body, `chat ${version.id}`);
  draw();
  const element = card(`Chat with ${version.id}`, "The conversation is kept in this browser tab only.", body, status);
  const refresh = ({ versions }) => offer([...versions, ...known.filter(({ name }) => name !== version.name)]);
  return { title: "Chat", element, refresh };
}
