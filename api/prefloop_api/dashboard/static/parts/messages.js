// Messages with their reasoning and tool calls, whether from a dataset, a chat or a job's samples.

import { h } from "../dom.js";
import { counted, words } from "../format.js";
import { quoted } from "./basics.js";

export const asJson = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));
export const foldedJson = (summary, value) =>
  h("details.folded", h("summary", summary), h("pre.code", asJson(value, 2)));

/** Reasoning, a tool's call or its result, set apart from a turn's own words. */
export const aside = (kind, title, body) => h(`.aside.${kind}`, h("span.stat-label", title), body);

/** Arguments that are a text are shown as they were written. */
export function toolCall(call) {
  const { name, arguments: given = {} } = call.function ?? call;
  return aside("call", ["Tool call ", h("code", name)], h("pre", asJson(given, 2)));
}

export function toolList(tools) {
  const names = tools.map((tool) => (tool.function ?? tool).name).join(", ");
  return foldedJson(`${counted(tools.length, "tool")}: ${names}`, tools);
}

/** One that holds nothing is said to be empty, unless it `isWriting`. */
export function messageBody({ content, reasoning_content: reasoning, tool_calls: calls }, isWriting = false) {
  return [
    reasoning && aside("reasoning", "Reasoning", quoted(reasoning)),
    (content?.trim() || !(isWriting || reasoning || calls?.length)) && quoted(content ?? ""),
    calls?.map(toolCall),
  ];
}

const turn = ({ role, name, ...body }) =>
  h("li", h("p.turn-role", words(role), name && ` · ${name}`), messageBody(body));

/** A prompt or a reply: a text, or a list of messages. */
export const turns = (text) => (typeof text === "string" ? quoted(text) : h("ol.row-turns", text.map(turn)));
