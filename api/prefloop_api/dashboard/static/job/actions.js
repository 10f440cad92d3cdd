// What can be done with a job in its present state, by this person's key.

import { path, post } from "../api.js";
import { h } from "../dom.js";
import { trains } from "../kinds.js";
import { compareLink, newJobLink } from "../links.js";
import { ask } from "../parts/basics.js";
import { isActive } from "../parts/job-state.js";
import { isAdmin } from "../session.js";

function cancel(job, refresh) {
  ask({
    title: `Cancel ${job.name}?`,
    body: h("p", "A job that is training saves a checkpoint first, and can be resumed from it."),
    confirm: "Cancel the job",
    decline: "Keep it going",
    action: () => post(path`v1/jobs/${job.id}/cancel`).then(refresh),
  });
}

function resume(job, refresh) {
  const [planned, isDone] = [job.progress.total_steps, job.status === "succeeded"];
  const steps = h("input", {
    type: "number",
    required: true,
    min: planned + isDone,
    value: isDone ? 2 * planned : planned,
  });
  const hasSteps = trains(job.kind) && planned > 0;
  const body = () => (hasSteps && steps.valueAsNumber > planned ? { max_steps: steps.valueAsNumber } : {});
  ask({
    title: isDone ? `Train ${job.name} further` : `Resume ${job.name}`,
    body: [
      h("p", "It goes on from its newest checkpoint, or starts again if it has none."),
      hasSteps && h("label.field", h("span", "Steps in all"), steps),
    ],
    confirm: "Queue the job",
    action: () => post(path`v1/jobs/${job.id}/resume`, body()).then(refresh),
  });
}

function steering(job, refresh) {
  if (isActive(job)) return !job.cancel_requested && h("button", { onclick: () => cancel(job, refresh) }, "Cancel");
  if (job.status !== "succeeded") return h("button", { onclick: () => resume(job, refresh) }, "Resume");
  return trains(job.kind) && h("button", { onclick: () => resume(job, refresh) }, "Train further");
}

export function jobActions(job, refresh) {
  return [
    h("a.button", { href: compareLink([job.id]) }, "Compare"),
    isAdmin() && [h("a.button", { href: newJobLink({ copy: job.id }) }, "Copy as new job"), steering(job, refresh)],
  ];
}
