// How a job is doing, wherever one is shown.

import { h } from "../dom.js";
import { count, duration, number, words } from "../format.js";
import { trains } from "../kinds.js";

export const isActive = (job) => job.status === "queued" || job.status === "running";

export function statusBadge(job) {
  const stopping = job.status === "running" && job.cancel_requested;
  return h(`span.status.${job.status}`, stopping ? "Stopping" : words(job.status));
}

/** An evaluation has no steps, and counts its rows instead. */
function stepsDone({ kind, progress }) {
  if (!progress.total_steps) return null;
  return `${trains(kind) ? "Step" : "Row"} ${count(progress.step)} of ${count(progress.total_steps)}`;
}

/** The steps, with the reward where there is one: the loss of a job that learns from rewards says nothing. */
export function progressLine(job) {
  const { loss, reward } = job.progress;
  const figure = reward != null ? `reward ${number(reward)}` : loss != null && `loss ${number(loss)}`;
  return stepsDone(job) && [stepsDone(job), figure].filter(Boolean).join(" · ");
}

export function timeLeft({ status, progress }) {
  return status === "running" && progress.eta_seconds != null ? `${duration(progress.eta_seconds)} left` : null;
}

/** Null after a resume, since the time between the attempts is no part of it. */
export function timeTaken(job) {
  if (job.attempt !== 1) return null;
  return job.started_at && job.finished_at && duration((new Date(job.finished_at) - new Date(job.started_at)) / 1000);
}

export function progressBar({ status, progress }) {
  const bar = h(`progress.${status}`, { max: progress.total_steps || 1, "aria-label": "Progress" });
  if (progress.total_steps || status !== "running") bar.value = progress.step;
  return bar;
}
