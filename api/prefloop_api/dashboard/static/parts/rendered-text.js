// One text of a row as the model reads it, with its reply or the tokens that count marked.

import { h } from "../dom.js";
import { count, counted, words } from "../format.js";

/** `learnsReply` is true for a policy. A reward model only scores the text. */
export function renderedText({ part, prompt, reply, stretches, tokens, prompt_cut, reply_cut }, learnsReply) {
  const pieces = stretches.length ? stretches : [{ text: reply, counts: true }];
  const marked = pieces.map(({ text, counts }) => (counts && text ? h("mark", text) : text));
  const remarks = [
    words(part),
    counted(tokens, "token"),
    prompt_cut && `${count(prompt_cut)} cut from the prompt's start`,
    reply_cut && `${count(reply_cut)} cut from the reply's end`,
    reply && (learnsReply ? "the loss falls on what is marked" : "the reply is marked"),
  ];
  return h("div", h("p.hint", remarks.filter(Boolean).join(" · ")), h("pre.code", prompt, marked));
}
