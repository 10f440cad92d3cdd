// The answer to a dry run: what the model will see, and the memory that it needs.

import { h, sentence } from "../dom.js";
import { bytes, count, counted, words } from "../format.js";
import { KINDS } from "../kinds.js";
import { facts, notice } from "../parts/basics.js";
import { renderedText } from "../parts/rendered-text.js";

/** The server sends the first rows, and one each that is cut, calls a tool or reasons. */
function datasetPreview({ field, summary, report, examples }, learnsReply) {
  const example = ({ line, texts }, place) =>
    h(
      "details",
      { open: place === 0 },
      h("summary", `${words(report.position)} ${line}`),
      h(
        ".stack",
        texts.map((text) => renderedText(text, learnsReply)),
      ),
    );
  return [h("p", h("code", field), " ", sentence(summary)), examples.map(example)];
}

const PART_NAMES = { optimizer: "Optimizer and gradients", cache: "Sampling cache" };

export function memoryTag({ needed_bytes: needed, device_bytes: room, fits }) {
  const [tone, verdict] = fits === null ? ["", ""] : fits ? [".good", ": fits"] : [".bad", ": too much"];
  return h(`span.tag${tone}`, `Needs ${bytes(needed)}${room ? ` of ${bytes(room)}` : ""}${verdict}`);
}

function memory({ parts, needed_bytes: needed, memory_bytes: tensors, device, device_bytes: room, ...estimate }) {
  const sizes = Object.entries(parts).map(([name, size]) => [PART_NAMES[name] ?? words(name), size && bytes(size)]);
  const steps = estimate.steps > 0 && ` The job takes ${counted(estimate.steps, "step")}.`;
  return h(
    "section.stack",
    h("h3", "Memory on each device"),
    facts([
      ["Needed", `${bytes(needed)}${room ? ` of ${bytes(room)} on ${device}` : ""}`],
      ...sizes,
      ["Runtime and fragmentation", bytes(needed - tensors)],
    ]),
    estimate.advice.map((advice) => notice("info", advice)),
    h("p.hint", sentence(estimate.assumptions.join(" ")), steps),
  );
}

export function dryRunResult({ spec, preview, estimate, warnings, unchecked }) {
  const text = preview?.format === "model" ? "text in its own format," : `${preview?.format} text of`;
  const limits = preview?.max_length ? ` The model reads ${text} up to ${count(preview.max_length)} tokens.` : "";
  return h(
    ".stack.dry-run",
    notice("good", `${unchecked.length ? "No fault was found." : "The spec is valid."}${limits}`),
    warnings.map((warning) => notice("warning", warning)),
    unchecked.map(({ field, reason }) => notice("info", `Not checked: \`${field}\`. ${reason}`)),
    preview &&
      h(
        ".stack",
        h("h3", "What the model will see"),
        preview.datasets.map((each) => datasetPreview(each, KINDS[spec.kind].makes === "policy")),
      ),
    estimate && memory(estimate),
  );
}
