// A sample's text, with its reasoning and its tool calls set apart.

import { h } from "../dom.js";
import { quoted } from "../parts/basics.js";
import { aside, toolCall } from "../parts/messages.js";

// Where the template opens the reasoning in the prompt, a reply only closes it. One that was cut off never does.
const PARTS = [
  /^(?<begun>(?:(?!<think>).)*?)<\/think>/,
  /<think>(?<thought>.*?)(?<end><\/think>|$)/,
  /<tool_call>(?<call>.*?)<\/tool_call>/,
];
const PART = new RegExp(PARTS.map(({ source }) => source).join("|"), "gs");

/** As in training, what lacks a name or an object of arguments is no call, and stays text. */
function writtenCall(text) {
  try {
    const { name, arguments: given, ...others } = JSON.parse(text);
    const values = typeof given === "string" ? JSON.parse(given) : given;
    if (typeof name !== "string" || values?.constructor !== Object) return null;
    // Parsing rounds a long number, so such a call is shown as it was written.
    const isExact = !Object.keys(others).length && !/\d{16}/.test(text);
    return toolCall({ name, arguments: isExact ? values : text });
  } catch {
    return null;
  }
}

function drawPart({ begun, thought, end, call }) {
  if (call !== undefined) return writtenCall(call);
  return aside("reasoning", end === "" ? "Reasoning, unfinished" : "Reasoning", quoted((begun ?? thought).trim()));
}

export function sampleText(text) {
  const parts = [];
  let done = 0;
  const addWords = (end) => {
    const words = text.slice(done, end).trim();
    if (words) parts.push(quoted(words));
  };
  for (const match of text.matchAll(PART)) {
    const part = drawPart(match.groups);
    if (!part) continue;
    addWords(match.index);
    parts.push(part);
    done = match.index + match[0].length;
  }
  if (!parts.length) return quoted(text);
  addWords(text.length);
  return h(".sample", parts);
}
