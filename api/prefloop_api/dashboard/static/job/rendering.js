// A job's rows as its model reads them, with the tokens that count.

import { get, PATIENT, path } from "../api.js";
import { fill, h } from "../dom.js";
import { count, counted } from "../format.js";
import { KINDS } from "../kinds.js";
import { attempt, card } from "../parts/basics.js";
import { renderedText } from "../parts/rendered-text.js";

function rendering(job, nameOf, { datasets, format, max_length: limit }) {
  if (!datasets.length) return h("p", "There are no rows to show, since this job's datasets have been deleted.");
  const draw = (text) => renderedText(text, KINDS[job.kind].makes === "policy");
  const source = ({ field, examples, report }) =>
    examples.map(({ line, texts }) =>
      h("li", h("p", nameOf(field), `, ${report.position} ${count(line)}`), texts.map(draw)),
    );
  const arePrompts = datasets.every(({ report }) => report.unit === "prompts");
  const remark = arePrompts && " These are prompts. The model writes the replies, and only its own tokens count.";
  return [
    h("p", `The format is ${format}, with up to ${counted(limit, "token")}.`, remark),
    h("ul.exchanges", datasets.map(source)),
  ];
}

/** Only on request, since the server loads the model's tokenizer for it. `nameOf` draws a field's dataset. */
export function renderingCard(job, nameOf) {
  const [body, outlet] = [h(".stack"), h("div")];
  const show = async () =>
    fill(body, rendering(job, nameOf, await get(path`dashboard/jobs/${job.id}/preview`, {}, PATIENT)));
  const button = h("button", { onclick: () => attempt(button, outlet, show) }, "Show the tokens that count");
  fill(body, h(".actions", button), outlet);
  return card("What the model reads", "A few rows of each uploaded dataset, rendered anew with this job's spec.", body);
}
