// The workers, with their devices and jobs.

import { h } from "../dom.js";
import { ago, words } from "../format.js";
import { emptyState } from "./basics.js";
import { named } from "./names.js";

function deviceLine({ id, name, memory_bytes: bytes }) {
  return h("li", h("code", id), " ", name, bytes && h("span.hint", ` · ${Math.round(bytes / 2 ** 30)} GiB`));
}

function workerCard(worker) {
  return h(
    ".card.worker",
    h(".spread", h("strong", worker.host), h(`span.status.${worker.status}`, words(worker.status))),
    h("ul", worker.devices.map(deviceLine)),
    worker.vllm && h("p.hint", "Can sample with vLLM."),
    worker.jobs.map((id) => h("div", "Running ", named(id))),
    worker.status === "lost" && h("p.hint", `Last heard from ${ago(worker.seen_at)}.`),
  );
}

export function workerList(workers) {
  if (workers.length) return h(".workers", workers.map(workerCard));
  return emptyState("No worker is running", "Jobs wait in the queue until one is. Start one with `prefloop worker`.");
}
