// The answer to a dry run: what the model will see, and the memory that it needs.

import { h, sentence } from "../dom.js";
import { bytes, count, counted, words } from "../format.js";
import { facts, notice } from "../parts/basics.js";

function rendered({ part, prompt, reply, stretches, tokens }) {
  const marked = stretches.length ? stretches.map(({ text, counts }) => (counts ? h("mark", text) : text)) : h("mark", reply);
  const hint = `${part} · ${counted(tokens, "token")}${stretches.length ? " · the loss falls on what is marked" : ""}`;
  return h("div", h("p.hint", hint), h("pre.code", prompt, marked));
}

function datasetPreview({ field, summary, examples }) {
  return [h("p", h("code", field), " ", summary), examples[0]?.texts.map(rendered)];
}

const PART_NAMES = { optimizer: "Optimizer and gradients", cache: "Sampling cache" };

function memory({ parts, needed_bytes: needed, memory_bytes: tensors, device, device_bytes: room, ...estimate }) {
  const sizes = Object.entries(parts).map(([name, size]) => [PART_NAMES[name] ?? words(name), size && bytes(size)]);
  return h(
    "section.stack",
    h("h3", "Memory on each device"),
    facts([
      ["Needed", `${bytes(needed)}${room ? ` of ${bytes(room)} on ${device}` : ""}`],
      ...sizes,
      ["Runtime and fragmentation", bytes(needed - tensors)],
      ["Steps", estimate.steps && count(estimate.steps)],
    ]),
    estimate.advice.map((advice) => notice("info", advice)),
    h("p.hint", sentence(estimate.assumptions.join(" "))),
  );
}

export function dryRunResult({ preview, estimate, warnings, unchecked }) {
  const limits = preview?.max_length
    ? ` The model reads ${preview.format} text of up to ${count(preview.max_length)} tokens.`
    : "";
  return h(
    ".stack",
    notice("good", `${unchecked.length ? "No fault was found." : "The spec is valid."}${limits}`),
    warnings.map((warning) => notice("warning", warning)),
    unchecked.map(({ field, reason }) => notice("info", `Not checked: \`${field}\`. ${reason}`)),
    estimate && memory(estimate),
    preview?.datasets.map(datasetPreview),
  );
}
