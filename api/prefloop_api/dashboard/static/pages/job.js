// One job, live.

import { get, getIfThere, list, path } from "../api.js";
import { h, joined, region } from "../dom.js";
import { ago } from "../format.js";
import { jobActions } from "../job/actions.js";
import { checkpointsPanel } from "../job/checkpoints.js";
import { hasReport } from "../job/comparison.js";
import { dataPanel } from "../job/data.js";
import { eventsPanel, warnings } from "../job/events.js";
import { logPanel } from "../job/log.js";
import { overviewPanel } from "../job/overview.js";
import { samplesPanel } from "../job/samples.js";
import { specPanel } from "../job/spec.js";
import { KINDS, trains } from "../kinds.js";
import { remember } from "../links.js";
import { keepFresh } from "../live.js";
import { notice } from "../parts/basics.js";
import { isActive, progressBar, progressLine, statusBadge, timeLeft, timeTaken } from "../parts/job-state.js";
import { named, withNames } from "../parts/names.js";
import { tabs } from "../parts/tabs.js";
import { inPageWords } from "../wording.js";

function subtitle(job) {
  const { after, model } = job.spec;
  const parts = [
    KINDS[job.kind].title,
    h("span.mono", job.id),
    `submitted ${job.submitted}`,
    timeTaken(job) && `took ${timeTaken(job)}`,
    job.attempt > 1 && `attempt ${job.attempt}`,
  ];
  const ties = [
    [trains(job.kind) ? "Starts from " : "Evaluates ", withNames(job.pins["model.base"] ?? model.base)],
    after.length > 0 && [
      "runs after ",
      joined(
        after.map((id) => named(id)),
        ", ",
      ),
    ],
    job.result?.model && ["published ", named(job.result.model)],
  ];
  return [h("p", joined(parts, " · ")), h("p", joined(ties, " · "))];
}

/** Whether the job failed for an earlier one's sake, and none of those is failed or cancelled any more. */
async function isUnblocked({ error, spec }) {
  if (error?.code !== "dependency_failed") return false;
  const earlier = await Promise.all(spec.after.map((id) => getIfThere(path`v1/jobs/${id}`)));
  return earlier.every((job) => job && (isActive(job) || job.status === "succeeded"));
}

function standing({ job, latest, unblocked }) {
  const doing = progressLine(job) ?? (latest?.level === "info" ? latest.message : "Getting ready");
  const hasStarted = job.status === "running" || (job.status !== "succeeded" && job.progress.step > 0);
  const mended =
    "This job could not start while one that it runs after was stopped. That is over, so it can be resumed.";
  return [
    hasStarted && h(".standing", h(".spread", h("strong", doing), h("span", timeLeft(job))), progressBar(job)),
    job.waiting && notice("info", job.waiting.message),
    job.error && (unblocked ? notice("info", mended) : notice("error", inPageWords(job.error.message))),
  ];
}

/** A comparison's own warnings are in its report, and go with that while the job is trained further. */
function besideReport(job, { all, comparison }) {
  return hasReport(job) ? all.filter(({ id }) => !comparison.some((each) => each.id === id)) : all;
}

export async function jobPage({ id, query, signal }) {
  const url = path`v1/jobs/${id}`;
  const refresh = () => refreshNow();
  // Each panel is {title, element, refresh(job, events)}, and only the open one is refreshed.
  const panels = {
    overview: overviewPanel(url, signal),
    samples: samplesPanel(url),
    data: dataPanel(),
    checkpoints: checkpointsPanel(url, refresh),
    events: eventsPanel(),
    log: logPanel(url, refresh),
    spec: specPanel(),
  };
  const title = region(".title", (job) => [h("h1", job.name), statusBadge(job)]);
  const about = region(".subtitle", subtitle);
  const actions = region(".actions", (job) => jobActions(job, refresh));
  const [progress, alerts] = [region(".stack", standing), region(".stack", warnings)];
  const events = [];
  let [job, open, stillStanding] = [null, query.get("tab"), { all: [], comparison: [] }];

  async function load() {
    // The job first: one that has ended has written all else, so nothing is missed.
    job = await get(url);
    if (!trains(job.kind)) delete panels.checkpoints;
    if (!Object.hasOwn(panels, open)) open = "overview";
    const { items: news } = await list(`${url}/events`, { after: events.at(-1)?.id });
    if (news.length) stillStanding = await get(path`dashboard/jobs/${id}/warnings`);
    events.push(...news);
    const { name, status, cancel_requested } = job;
    progress.show({ job, latest: events.at(-1), unblocked: await isUnblocked(job) });
    alerts.show(besideReport(job, stillStanding));
    title.show({ name, status, cancel_requested });
    about.show({ ...job, progress: null, submitted: ago(job.created_at) });
    actions.show(job.status === "running" ? { ...job, progress: null } : job);
    await panels[open].refresh(job, events);
  }

  const subject = { noun: "job", url, back: ["#/jobs", "Go to the jobs"] };
  const refreshNow = await keepFresh(signal, load, () => (isActive(job) ? 1 : 10), subject);
  const onChoose = (name) => {
    open = name;
    remember({ tab: name });
    refresh();
  };
  return [
    h(".page-head", h("div", title, about), actions),
    h(".stack", progress, alerts, tabs(panels, open, onChoose)),
  ];
}
