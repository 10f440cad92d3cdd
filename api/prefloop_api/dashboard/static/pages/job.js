// One job, live.

import { get, list, path } from "../api.js";
import { h, region } from "../dom.js";
import { ago } from "../format.js";
import { jobActions } from "../job/actions.js";
import { dataPanel } from "../job/data.js";
import { eventsPanel, warnings } from "../job/events.js";
import { logPanel } from "../job/log.js";
import { overviewPanel } from "../job/overview.js";
import { samplesPanel } from "../job/samples.js";
import { specPanel } from "../job/spec.js";
import { KINDS } from "../kinds.js";
import { modelLink, remember } from "../links.js";
import { keepFresh } from "../live.js";
import { notice } from "../parts/basics.js";
import { isActive, progressBar, statusBadge, stepsDone, timeLeft, timeTaken } from "../parts/job-state.js";
import { tabs } from "../parts/tabs.js";

function subtitle(job) {
  const parts = [
    KINDS[job.kind].title,
    h("span.mono", job.id),
    `submitted ${job.submitted}`,
    timeTaken(job) && `took ${timeTaken(job)}`,
    job.attempt > 1 && `attempt ${job.attempt}`,
    job.result?.model && ["published ", h("a", { href: modelLink(job.result.model) }, job.result.model)],
  ];
  return parts.filter(Boolean).map((part, index) => [index > 0 && " · ", part]);
}

function standing({ job, events }) {
  const doing = stepsDone(job) ?? events.at(-1)?.message;
  const hasStarted = job.status === "running" || (job.status !== "succeeded" && job.progress.step > 0);
  return [
    hasStarted && h(".standing", h(".spread", h("strong", doing), h("span", timeLeft(job))), progressBar(job)),
    job.waiting && notice("info", job.waiting.message),
    job.error && notice("error", job.error.message),
    job.result?.promotion && notice("info", job.result.promotion.message),
  ];
}

export async function jobPage({ id, query, signal }) {
  const url = path`v1/jobs/${id}`;
  // Each panel is {title, element, refresh(job, events)}, and only the open one is refreshed.
  const panels = {
    overview: overviewPanel(url, signal),
    samples: samplesPanel(url),
    data: dataPanel(),
    events: eventsPanel(),
    log: logPanel(url),
    spec: specPanel(),
  };
  const title = region(".title", (job) => [h("h1", job.name), statusBadge(job)]);
  const about = region("p.subtitle", subtitle);
  const actions = region(".actions", (job) => jobActions(job, refresh));
  const [progress, alerts] = [region(".stack", standing), region(".stack", warnings)];
  const events = [];
  let open = Object.hasOwn(panels, query.get("tab")) ? query.get("tab") : "overview";
  let job;

  async function load() {
    // The job first: one that has ended has written all else, so nothing is missed.
    job = await get(url);
    const { items: news } = await list(`${url}/events`, { after: events.at(-1)?.id });
    if (news.length) alerts.show((await get(`${url}/warnings`)).data);
    events.push(...news);
    const { name, status, cancel_requested } = job;
    title.show({ name, status, cancel_requested });
    about.show({ ...job, progress: null, submitted: ago(job.created_at) });
    actions.show(job.status === "running" ? { ...job, progress: null } : job);
    progress.show({ job, events: events.slice(-1) });
    await panels[open].refresh(job, events);
  }

  const refresh = () => refreshNow();
  const refreshNow = await keepFresh(signal, load, () => (isActive(job) ? 1 : 10));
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
