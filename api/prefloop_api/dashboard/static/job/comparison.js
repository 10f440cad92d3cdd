// The report of a comparison between two models: an evaluation's with a baseline, or the gate's.

import { get, path } from "../api.js";
import { h, sentence } from "../dom.js";
import { count, counted, number, percent } from "../format.js";
import { notice, stat, table } from "../parts/basics.js";
import { withNames } from "../parts/names.js";
import { drawTable } from "./tables.js";

const CONFIDENCE = 0.95;
const REGRESSIONS_SHOWN = 2;
const REGRESSIONS = /^regressions-(.+)-step-(\d+)\.json$/;

const points = (gain) => `${gain < 0 ? "−" : "+"}${Math.abs(100 * gain).toFixed(1)}`;
const MEASURES = [
  { name: "win_rate", label: "Win rate", tie: 0.5, unit: "prompt", text: percent, ending: "" },
  { name: "accuracy_gain", label: "Accuracy gain", tie: 0, unit: "row", text: points, ending: " points" },
];

/** What was compared with what, or null. A gate that needed no comparison has a `promotion` and no figures. */
function comparisonOf({ compared, result }) {
  if (!compared || !result) return null;
  const { promotion } = result;
  if (!promotion) return { ...compared, metrics: result.metrics, confidence: CONFIDENCE, step: 0 };
  const { metrics, confidence } = promotion;
  return { ...compared, metrics, confidence, promotion, step: result.metrics.published_step };
}

/** Whether `comparisonReport` has figures, and so the comparison's warnings. */
export const hasReport = (job) => "compared" in (comparisonOf(job)?.metrics ?? {});

const ends = (metrics, name) => [metrics[`${name}_low`], metrics[`${name}_high`]];

/** A tone, a verdict, and the same between the two models' names. */
function verdictOf(metrics, { name, tie }) {
  const [low, high] = ends(metrics, name);
  if (low > tie) return [".good", "Better", " is better than "];
  return high < tie
    ? [".bad", "Worse", " is worse than "]
    : ["", "No clear difference", " is not clearly different from "];
}

/** The interval beside a tie, which is always in the middle. */
function intervalBar(metrics, measure) {
  const { name, tie, text } = measure;
  const [low, high] = ends(metrics, name);
  const reach = tie || 1.25 * Math.max(-low, high, 0.04);
  const bar = h(`.interval${verdictOf(metrics, measure)[0]}`, h("span.range"), h("span.estimate"));
  for (const [property, value] of Object.entries({ low, high, estimate: metrics[name] }))
    bar.style.setProperty(`--${property}`, `${50 + (50 * (value - tie)) / reach}%`);
  const scale = ["← worse", tie ? `a tie, ${text(tie)}` : "a tie", "better →"].map((each) => h("span", each));
  return h("div", { "aria-hidden": true }, bar, h(".interval-scale.hint", scale));
}

function figures(metrics, { name, label, unit, text, ending }, confidence) {
  const level = (confidence) => (confidence ? `${Number((100 * confidence).toPrecision(3))}%` : "Its");
  const interval = (name, confidence) => `${level(confidence)} interval ${ends(metrics, name).map(text).join(" to ")}`;
  const beside = (name, label, text) =>
    `baseline_${name}` in metrics &&
    stat(label, text(metrics[name]), `the baseline has ${text(metrics[`baseline_${name}`])}`);
  const controlled = "controlled_win_rate";
  return h(
    ".stats",
    stat(label, `${text(metrics[name])}${ending}`, interval(name, confidence)),
    controlled in metrics && stat("At equal length", text(metrics[controlled]), interval(controlled, CONFIDENCE)),
    beside("accuracy", "Accuracy", percent),
    beside("auc", "AUC", number),
    stat(
      "Better / worse",
      `${count(metrics.improvements)} / ${count(metrics.regressions)}`,
      `of ${counted(metrics.compared, unit)}`,
    ),
    beside("judge", "Judge", number),
    beside("reply_length", "Reply length", number),
    "judge_consistency" in metrics &&
      stat("Judge's consistency", percent(metrics.judge_consistency), "with the replies swapped"),
  );
}

/** Pairs of a held-out set's name and its figures, where there are several. */
function setsOf(metrics) {
  const names = Object.keys(metrics).flatMap((key) => /^(.+)\/compared$/.exec(key)?.[1] ?? []);
  const own = (name) => Object.entries(metrics).filter(([key]) => key.startsWith(`${name}/`));
  return names.map((name) => [
    name,
    Object.fromEntries(own(name).map(([key, value]) => [key.slice(name.length + 1), value])),
  ]);
}

function setTable(sets, measure) {
  const { name, label, text } = measure;
  const verdict = ([, metrics]) => h(`span.tag${verdictOf(metrics, measure)[0]}`, verdictOf(metrics, measure)[1]);
  const columns = [
    { title: "Held-out set", cell: ([set]) => set },
    { title: "Verdict", cell: verdict },
    { title: label, style: ".number", cell: ([, metrics]) => text(metrics[name]) },
    { title: "Interval", style: ".number", cell: ([, metrics]) => ends(metrics, name).map(text).join(" to ") },
    { title: "Compared", style: ".number", cell: ([, metrics]) => count(metrics.compared) },
  ];
  return h("div", table(columns, sets), h("p.hint", "The verdict and the figures above are those of the first set."));
}

/** A table of an earlier comparison may remain, so one counts only at this step, and where the figures call for one. */
async function regressions(url, { metrics, step }, hasSets, isBrief) {
  const { data: artifacts } = await get(`${url}/artifacts`, { prefix: "regressions-" });
  const section = async ({ name }) => {
    const [, set, at] = REGRESSIONS.exec(name);
    const total = metrics[`${set}/regressions`] ?? metrics.regressions;
    if (Number(at) !== step || !total) return null;
    const { columns, rows } = await get(url + path`/artifacts/${name}`);
    const title = hasSets ? `Largest regressions: ${set}` : "Largest regressions";
    const extent = rows.length < total ? `The worst ${count(rows.length)} of ${count(total)}.` : "The worst first.";
    if (isBrief) return h("details", h("summary", title), h("p.hint", extent), drawTable({ columns, rows }));
    const [first, rest] = [rows.slice(0, REGRESSIONS_SHOWN), rows.slice(REGRESSIONS_SHOWN)];
    return h(
      "section.regressions",
      h("h3", title),
      h("p.hint", extent),
      drawTable({ columns, rows: first }),
      rest.length > 0 && h("details", h("summary", `${count(rest.length)} more`), drawTable({ columns, rows: rest })),
    );
  };
  return Promise.all(artifacts.map(section));
}

function decision({ moved, message }) {
  const badge = h(`span.tag${moved ? ".good" : ".held"}`, moved ? "Promoted" : "Not promoted");
  return h("header", h(".title", h("h2", "The gate's decision"), badge), h("p.decision", sentence(message)));
}

function finding({ model, baseline, metrics }, measure) {
  const [tone, verdict, between] = verdictOf(metrics, measure);
  const title = h(".title", h("h2", "Comparison"), h(`span.tag${tone}`, verdict));
  return h("header", title, h("p.decision", withNames(model), between, withNames(baseline), "."));
}

/** Null for a job that has compared nothing and decided nothing. A brief one leaves room for curves below it. */
export async function comparisonReport(job, { isBrief = false } = {}) {
  const comparison = comparisonOf(job);
  if (!comparison) return null;
  const { metrics, promotion, confidence } = comparison;
  const measure = MEASURES.find(({ name }) => name in metrics);
  if (!measure) return promotion ? h("section.card.comparison", decision(promotion)) : null;
  const sets = setsOf(metrics);
  const [warnings, worse] = await Promise.all([
    get(path`dashboard/jobs/${job.id}/warnings`),
    regressions(path`v1/jobs/${job.id}`, comparison, sets.length > 0, isBrief),
  ]);
  return h(
    "section.card.comparison",
    promotion ? decision(promotion) : finding(comparison, measure),
    h(
      ".stack",
      figures(metrics, measure, confidence),
      intervalBar(metrics, measure),
      sets.length > 0 && setTable(sets, measure),
      warnings.comparison.map(({ message }) => notice("warning", message)),
      worse,
    ),
  );
}
