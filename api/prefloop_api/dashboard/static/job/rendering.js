// A job's rows as its model reads them, with the tokens that count.

import { get, PATIENT, path } from "../api.js";
import { fill, h } from "../dom.js";
import { count, counted, words } from "../format.js";
import { KINDS } from "../kinds.js";
import { attempt, card } from "../parts/basics.js";

function renderedText({ part, prompt, reply, stretches, tokens, prompt_cut: promptCut, reply_cut: replyCut }) {
  const pieces = stretches.length ? stretches : [{ text: reply, counts: true }];
  const about = [
    words(part),
    counted(tokens, "token"),
    promptCut > 0 && `${count(promptCut)} cut from the prompt's start`,
    replyCut > 0 && `${count(replyCut)} cut from the reply's end`,
  ];
  const marked = pieces.map(({ text, counts }) => (counts && text ? h("mark", text) : text));
  return h("div", h("p.hint", about.filter(Boolean).join(" · ")), h("pre.code", prompt, marked));
}

function legend({ kind }, datasets) {
  if (datasets.every(({ report }) => report.unit === "prompts"))
    return "These are prompts. The model writes the replies, and only its own tokens count.";
  if (KINDS[kind].makes === "policy") return ["The loss falls on the ", h("mark", "marked"), " tokens, and on no others."];
  return ["The model reads the whole text, and gives it one score. The reply is ", h("mark", "marked"), "."];
}

function rendering(job, { datasets, format, max_length: limit }) {
  if (!datasets.length) return h("p", "There are no rows to show: this job's data came from the hub, or has been deleted.");
  const source = ({ field, examples, report }) =>
    examples.map(({ line, texts }) =>
      h("li", h("p", h("code", field), ` ${report.position} ${count(line)}`), texts.map(renderedText)),
    );
  return [
    h("p", `The format is ${format}, with up to ${counted(limit, "token")}. `, legend(job, datasets)),
    h("ul.exchanges", datasets.map(source)),
  ];
}

/** Only on request, since the server loads the model's tokenizer for it. */
export function renderingCard(job) {
  const [body, outlet] = [h(".stack"), h("div")];
  const show = async () => fill(body, rendering(job, await get(path`dashboard/jobs/${job.id}/preview`, {}, PATIENT)));
  const button = h("button", { onclick: () => attempt(button, outlet, show) }, "Show the tokens that count");
  fill(body, h(".actions", button), outlet);
  return card("What the model reads", "A few rows of each uploaded dataset, rendered anew with this job's spec.", body);
}
