// What one policy made of one turn of a conversation.

import { h } from "../dom.js";
import { notice, quoted } from "../parts/basics.js";
import { aside, messageBody } from "../parts/messages.js";
import { labelled } from "../parts/typed.js";

export const MOST_TOKENS = "Most tokens in a reply";

const FIELDS = { messages: "Messages", max_tokens: MOST_TOKENS, tools: "Tools", temperature: "Temperature" };

function refusalOf({ code, message, param }) {
  const text = message.replace(/^([a-z_]+)[\w.]*: /, (all, field) => (FIELDS[field] ? `${FIELDS[field]}: ` : ""));
  const isTooLong = code === "context_length_exceeded" && param === "messages";
  return isTooLong ? `${text} “Take back” returns your last message to its box.` : text;
}

function messageView({ role, name, ending, ...body }, isWriting) {
  if (role === "tool") return aside("result", `Result of ${name}`, quoted(body.content));
  return [
    messageBody(body, isWriting),
    ending === "length" && h("p.cut", `Cut off: it reached “${MOST_TOKENS}”, or the model's own limit.`),
    !ending && !isWriting && h("p.cut", "Stopped before its end."),
  ];
}

function resultsForm(calls, { onResult, onResults }) {
  const box = ({ function: called, result }, index) => {
    const oninput = ({ target }) => onResult(index, target.value);
    return labelled(`Result of ${called.name}`, h("textarea", { rows: 2, required: true, value: result, oninput }));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    onResults();
  };
  return h("form.stack", { onsubmit }, calls.map(box), h(".actions", h("button", "Give the result")));
}

export function repliesView({ model, messages, isWriting, isNext, isLast, error }, actions) {
  const last = messages.at(-1);
  const isAwaited = last?.role !== "assistant";
  const ask = h("button", { onclick: actions.onAsk }, error ? "Try again" : `Ask ${model}`);
  return [
    h(".stat-label", model),
    messages.map((message) => messageView(message, isWriting && message === last)),
    isWriting && isAwaited && h("p.hint.waiting", "Writing. The first reply waits for the model to load."),
    error && notice("error", refusalOf(error)),
    !isWriting && isAwaited && (isNext ? h(".actions", ask) : h("p.hint", "Not asked yet.")),
    !isWriting && isLast && last?.tool_calls?.length > 0 && resultsForm(last.tool_calls, actions),
  ];
}
