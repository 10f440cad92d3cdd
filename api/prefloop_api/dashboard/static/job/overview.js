// A job's comparison, headline figures, curves, rewards and plots.

import { get } from "../api.js";
import { fill, h, region } from "../dom.js";
import { count } from "../format.js";
import { KINDS, trains } from "../kinds.js";
import { card, emptyState } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { headlineStats } from "../parts/headlines.js";
import { isActive } from "../parts/job-state.js";
import { resultTable } from "../parts/metric-table.js";
import { artifactViewer } from "./artifacts.js";
import { comparisonReport, hasReport } from "./comparison.js";
import { otherCharts, seriesOf } from "./curves.js";
import { rewardCharts, rewardsCard, rewardValues } from "./rewards.js";

/** A grid that keeps each chart's element, so that a curve grows in place. */
function chartGrid(selector, signal) {
  const [grid, figures] = [h(selector), new Map()];
  grid.show = (charts, curves, lastStep) => {
    const shown = charts.flatMap(({ title, hint, lines }) => {
      const series = seriesOf(lines, curves);
      if (!series.length) return [];
      if (!figures.has(title)) figures.set(title, chart(title, hint, signal));
      figures.get(title).show(series, lastStep);
      return figures.get(title);
    });
    if (shown.length !== grid.children.length) fill(grid, shown);
  };
  return grid;
}

/** The published checkpoint's figures or, while the job trains or has published none, the newest evaluation's. */
function figures(job, curves) {
  if (job.result && job.status !== "running") {
    const step = job.result.metrics.published_step;
    return {
      metrics: job.result.metrics,
      caption: step == null ? null : `Held-out figures of the published checkpoint, at step ${count(step)}`,
    };
  }
  const evaluated = [...curves.values()].filter(({ name }) => name.startsWith("eval/"));
  const entries = evaluated.flatMap(({ name, steps, values }) => [
    [name.slice(5), values.at(-1)],
    ...(steps[0] === 0 && steps.length > 1 ? [[`start_${name.slice(5)}`, values[0]]] : []),
  ]);
  return {
    metrics: Object.fromEntries(entries),
    caption: `Held-out figures at step ${count(evaluated[0]?.steps.at(-1) ?? 0)}`,
  };
}

function headlines({ metrics, caption, kind }) {
  const stats = headlineStats(metrics, kind);
  return stats.length > 0 && h("section.card", h(".stats", stats), caption && h("p.hint.caption", caption));
}

/** The axis doubles as a run goes on, so that its start is legible and its curves do not shift at every step. */
function axisEnd(job) {
  const { step, total_steps: total } = job.progress;
  return isActive(job) ? Math.min(total, 2 ** Math.ceil(Math.log2(step + 10))) : step;
}

function nothingYet(job) {
  if (isActive(job))
    return emptyState("Nothing to draw yet", "The figures appear here as soon as the job reports them.");
  return emptyState("No figures", "The job ended before it reported any. Its events and its log say why.");
}

export function overviewPanel(url, signal) {
  const [top, empty] = [
    region("div", (shown) => shown && headlines(shown)),
    region("div", (job) => job && nothingYet(job)),
  ];
  const [main, others] = [chartGrid(".charts", signal), chartGrid(".charts.small", signal)];
  const [report, rewards] = [h("div"), region("div", rewardsCard)];
  const byReward = chartGrid(".charts.small", signal);
  const plots = artifactViewer(url, ["calibration", "gaps", "scores", "subsets"], ".charts");
  const results = region("div", (metrics) => metrics && card("All figures", null, resultTable(metrics)));
  const more = h("details.more", { ontoggle: drawOthers }, h("summary", "All other metrics"), others);
  let [job, curves, fetchedAt] = [null, new Map(), null];

  function drawOthers() {
    const drawn = [...KINDS[job.kind].charts, ...rewardCharts(job.spec)];
    if (more.open) others.show(otherCharts(drawn, [...curves.keys()]), curves, axisEnd(job));
  }

  async function refresh(latest, events) {
    job = latest;
    const moment = `${job.status} ${events.length}`;
    if (moment === fetchedAt && !isActive(job)) return plots.refresh(job, events);
    // While a job is trained further, its last decision is about an earlier version.
    const compared = !isActive(job) && comparisonReport(job, { isBrief: trains(job.kind) });
    const [metrics, comparison] = await Promise.all([get(`${url}/metrics`), compared, plots.refresh(job, events)]);
    [curves, fetchedAt] = [new Map(metrics.data.map((series) => [series.name, series])), moment];
    fill(report, comparison);
    top.show(trains(job.kind) || !hasReport(job) ? { ...figures(job, curves), kind: job.kind } : null);
    rewards.show({ spec: job.spec, pins: job.pins, last: rewardValues(curves) });
    byReward.show(rewardCharts(job.spec), curves, axisEnd(job));
    main.show(KINDS[job.kind].charts, curves, axisEnd(job));
    empty.show(!curves.size && !comparison && { status: job.status });
    results.show(!trains(job.kind) && job.result?.metrics);
    more.hidden = !curves.size || !trains(job.kind);
    drawOthers();
  }

  const element = h(".stack", report, top, empty, main, rewards, byReward, plots.element, results, more);
  return { title: "Overview", element, refresh };
}
