// The texts behind a job's figures.

import { h, region } from "../dom.js";
import { emptyState } from "../parts/basics.js";
import { artifactViewer } from "./artifacts.js";

export function samplesPanel(url) {
  const viewer = artifactViewer(url, ["regressions", "comparison", "rollouts", "replies", "samples"], ".stack");
  const advice = "Each evaluation saves some. A job needs held-out data for that, and `evaluation.samples` above 0.";
  const empty = region("div", (hasAny) => !hasAny && emptyState("No samples yet", advice));
  const refresh = async (job, events) => empty.show(await viewer.refresh(job, events));
  return { title: "Samples", element: h("div", empty, viewer.element), refresh };
}
