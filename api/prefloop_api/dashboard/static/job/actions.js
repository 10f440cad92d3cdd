// What can be done with a job in its present state, by this person's key.

import { get, PATIENT, path, post, remove } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { trains } from "../kinds.js";
import { compareLink, newJobLink } from "../links.js";
import { ask } from "../parts/basics.js";
import { isActive } from "../parts/job-state.js";
import { isAdmin } from "../session.js";

const CHECKPOINT_FAULTS = [
  "bad_checkpoint",
  "checkpoint_mismatch",
  "checkpoint_unreadable",
  "job_folder_missing",
  "tokenizer_changed",
];

function cancel(job, refresh) {
  ask({
    title: `Cancel ${job.name}?`,
    body: h("p", "A job that is training saves a checkpoint first, and can be resumed from it."),
    confirm: "Cancel the job",
    decline: "Keep it going",
    action: () => post(path`v1/jobs/${job.id}/cancel`).then(refresh),
  });
}

function askToDelete(job) {
  ask({
    title: `Delete ${job.name}?`,
    body: h("p", "Its curves, samples, events, log and checkpoints go for good. The models that it published stay."),
    confirm: "Delete the job",
    decline: "Keep it",
    destroys: true,
    action: () => remove(path`v1/jobs/${job.id}`, PATIENT),
    leaveFor: "#/jobs",
  });
}

/** For a job that cannot use its newest checkpoint. Nothing is given up unless this is chosen. */
async function startingPoints(job) {
  if (!CHECKPOINT_FAULTS.includes(job.error?.code)) return null;
  const { data: kept } = await get(path`v1/jobs/${job.id}/checkpoints`).catch(() => ({ data: [] }));
  return h(
    "select",
    h("option", { value: "" }, "The newest checkpoint"),
    kept.map(({ step }) => h("option", { value: step }, `Step ${count(step)}, deleting any later checkpoint`)),
    h("option", { value: 0 }, "The start, deleting every checkpoint"),
  );
}

async function resume(job, refresh) {
  const [planned, isDone] = [job.progress.total_steps, job.status === "succeeded"];
  const isComplete = isDone && job.progress.step >= planned;
  const steps = h("input", {
    type: "number",
    required: true,
    min: planned + isComplete,
    value: isComplete ? 2 * planned : planned,
  });
  const [hasSteps, start] = [trains(job.kind) && planned > 0, await startingPoints(job)];
  const body = () => ({
    max_steps: hasSteps && steps.valueAsNumber > planned ? steps.valueAsNumber : null,
    from_step: start?.value ? Number(start.value) : null,
  });
  const [title, how] = isDone
    ? [`Train ${job.name} further`, "It goes on from its last step, with fresh patience. What it published stays."]
    : [`Resume ${job.name}`, "It goes on from its newest checkpoint, or starts again if it has none."];
  ask({
    title,
    body: [
      h("p", how),
      hasSteps && h("label.field", h("span", "Steps in all"), steps),
      start && h("label.field", h("span", "Go on from"), start),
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
    isAdmin() && [
      h("a.button", { href: newJobLink({ copy: job.id }) }, "Copy as new job"),
      steering(job, refresh),
      !isActive(job) && h("button.danger", { onclick: () => askToDelete(job) }, "Delete"),
    ],
  ];
}
