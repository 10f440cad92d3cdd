// Ranking typed replies with a reward model.

import { PATIENT, path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { draftStore } from "../drafts.js";
import { number, percent } from "../format.js";
import { attempt, card, notice, quoted } from "../parts/basics.js";
import { keepTyped, labelled } from "../parts/typed.js";

const MOST_REPLIES = 64;
const CUT = "Cut what is too long";

const sigmoid = (gap) => 1 / (1 + Math.exp(-gap));
const some = (count) => (count === 1 ? "One reply was" : `${count} replies were`);

function caveats({ prompts_cut: prompts, responses_cut: replies, escaped }) {
  return [
    prompts > 0 && `${some(prompts)} scored without the prompt's start, to fit the model.`,
    replies > 0 && `${some(replies)} cut short, to fit the model.`,
    escaped > 0 && "A token that opens or closes a turn was read as plain text.",
  ].map((text) => text && notice("warning", text));
}

/** `temperature` is what the model's evaluation fitted, if it did. */
function ranking({ results, usage }, replies, temperature) {
  const chance = (score) => sigmoid((score - results[0].score) / (temperature ?? 1));
  const item = ({ index, score }, place) =>
    h(
      "li",
      h("span.place", place + 1),
      h(
        "div",
        h(".stat-label", replies[index].label),
        quoted(replies[index].text),
        h("progress", { value: 2 * chance(score), "aria-hidden": true }),
        place > 0 && h("p.hint", `Its chance of being preferred to the first: ${percent(chance(score))}`),
      ),
      h("b", number(score)),
    );
  const basis = temperature
    ? `Chances use the temperature of ${number(temperature)} that was fitted to held-out pairs.`
    : "No temperature was fitted for this model, so its chances may be too sure.";
  return h(".stack", caveats(usage), h("ol.ranking", results.map(item)), results.length > 1 && h("p.hint", basis));
}

/** The server names a reply by its place among those that were sent, which lack the empty ones. */
function refusalOf({ code, message, param }, replies) {
  const reply = replies[/^responses\.(\d+)/.exec(param)?.[1]];
  if (!reply) return message.replace(/^responses: /, "");
  if (code !== "input_too_long") return message.replace(param, reply.label);
  const [, tokens, limit] = /has ([\d,]+) tokens.* at most ([\d,]*\d)/.exec(message) ?? [];
  const size = limit ? `have ${tokens} tokens, and this model reads at most ${limit}` : "are too long for this model";
  return `The prompt and ${reply.label} ${size}. Shorten them, or tick “${CUT}”.`;
}

export function playgroundPanel({ id, metrics }) {
  const [name, replies] = [`playground ${id}`, h(".stack")];
  const outlet = h("div", { "aria-live": "polite" }, h("p.placeholder", "The ranking appears here, best reply first."));
  const add = h("button", { type: "button", onclick: () => addReply().focus() }, "Add a reply");
  const rank = h("button.primary", "Rank");
  const outdated = notice("info", "This ranking is from before your last edit.");

  function addReply() {
    const label = `Reply ${replies.children.length + 1}`;
    const reply = h("textarea", { rows: 2, name: label, dir: "auto" });
    replies.append(labelled(label, reply));
    add.hidden = replies.children.length >= MOST_REPLIES;
    return reply;
  }

  async function score() {
    const [{ prompt, truncate, ...boxes }, { requestKey }] = [draft.values(), draft];
    const typed = Object.entries(boxes).flatMap(([label, text]) => (text ? { label, text } : []));
    if (!typed.length) return fill(outlet, notice("info", "Type at least one reply."));
    fill(outlet, h("p.placeholder", "Scoring. The first call waits for the model to load."));
    const body = { prompt, responses: typed.map(({ text }) => text), truncate };
    const answer = await post(path`v1/models/${id}/rank`, body, PATIENT).catch((error) => {
      throw Object.assign(error, { message: refusalOf(error, typed) });
    });
    outdated.hidden = draft.requestKey === requestKey;
    fill(outlet, h(".stack", outdated, ranking(answer, typed, metrics.temperature)));
  }

  function onsubmit(event) {
    event.preventDefault();
    attempt(rank, outlet, score);
  }

  const kept = Object.keys(draftStore(name).read()?.values ?? {}).filter((box) => box.startsWith("Reply"));
  while (replies.children.length < Math.max(2, kept.length)) addReply();
  const form = h(
    "form.stack",
    { onsubmit, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && onsubmit(event) },
    labelled("Prompt", h("textarea", { rows: 2, name: "prompt", dir: "auto" })),
    replies,
    h(
      "div",
      h("label.check", h("input", { type: "checkbox", name: "truncate" }), CUT),
      h("p.hint", "The prompt's start goes first, and then the reply's end."),
    ),
    h(".actions", rank, add),
  );
  const draft = keepTyped(form, name);
  form.addEventListener("input", () => (outdated.hidden = false));
  const element = card("Rank replies of your own", "Empty ones are left out.", h(".halves.playground", form, outlet));
  return { title: "Playground", element };
}
