// The answer to a dry run: what the model will see.

import { h } from "../dom.js";
import { count, counted } from "../format.js";
import { notice } from "../parts/basics.js";

function rendered({ part, prompt, reply, tokens }) {
  return h("div", h("p.hint", `${part} · ${counted(tokens, "token")}`), h("pre.code", prompt, h("mark", reply)));
}

function datasetPreview({ field, summary, examples }) {
  return [h("p", h("code", field), " ", summary), examples[0]?.texts.map(rendered)];
}

export function dryRunResult({ preview, warnings }) {
  const limits = preview?.max_length
    ? ` The model reads ${preview.format} text of up to ${count(preview.max_length)} tokens.`
    : "";
  return h(
    ".stack",
    notice("good", `The spec is valid.${limits}`),
    warnings.map((warning) => notice("warning", warning)),
    preview?.datasets.map(datasetPreview),
  );
}
