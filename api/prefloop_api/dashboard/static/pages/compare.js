// Several jobs on one chart, with the differences between their specs.

import { getIfThere, list, path } from "../api.js";
import { h, region } from "../dom.js";
import { shortId } from "../format.js";
import { KINDS } from "../kinds.js";
import { jobLink, remember } from "../links.js";
import { keepFresh } from "../live.js";
import { card, emptyState, notice, pageHead, select, table } from "../parts/basics.js";
import { chart, swatch } from "../parts/chart.js";
import { isActive } from "../parts/job-state.js";
import { metricTable, splitResult } from "../parts/metric-table.js";
import { named, withNames } from "../parts/names.js";
import { isMapping } from "../yaml.js";

const COLOURS = 8;
const MOST_JOBS = 2 * COLOURS;

const label = (job) => `${job.name} ${shortId(job.id)}`;
const listed = (texts) => new Intl.ListFormat("en-GB").format(texts);
const pen = (index) => ({ colour: index % COLOURS, dashed: index >= COLOURS });
const heading = (job, index) => h("span.run", swatch(pen(index)), h("a", { href: jobLink(job.id) }, label(job)));

/** Pairs of a dotted path and its value as text. */
function leaves(value, field) {
  const isBranch = isMapping(value) || (Array.isArray(value) && value.some(isMapping));
  if (!isBranch) return value === null ? [] : [[field, typeof value === "string" ? value : JSON.stringify(value)]];
  return Object.entries(value).flatMap(([name, child]) => leaves(child, field ? `${field}.${name}` : name));
}

function differences(jobs) {
  const specs = jobs.map(({ spec, pins }) => new Map([...leaves(spec, ""), ...Object.entries(pins)]));
  const fields = [...new Set(specs.flatMap((spec) => [...spec.keys()]))];
  const differing = fields.filter((field) => specs.some((spec) => spec.get(field) !== specs[0].get(field)));
  if (!differing.length)
    return h("p.hint", jobs.length > 1 ? "The specs are the same." : "Add another job to see them.");
  const column = (job, index) => ({
    title: heading(job, index),
    style: ".mono",
    cell: (field) => h(".value", withNames(specs[index].get(field) ?? "–")),
  });
  return table([{ title: "Field", cell: (field) => h("span.mono", field) }, ...jobs.map(column)], differing);
}

function tables(jobs) {
  if (!jobs.length) return emptyState("Choose jobs to compare", "Add them above, or tick them in the list of jobs.");
  const results = jobs.map((job, index) => ({
    title: heading(job, index),
    metrics: splitResult(job.result?.metrics ?? {}).final,
  }));
  const without = jobs.filter((job) => !job.result).map(label);
  const hint = `Of each job's last success.${without.length ? ` There is none of ${listed(without)}.` : ""}`;
  return [
    card("Differences between the specs", null, differences(jobs)),
    without.length < jobs.length && card("Results", hint, metricTable(results)),
  ];
}

/** Every job that was asked for has a chip, also one that is deleted or does not fit. */
function chooser({ jobs, deleted, beyond }, recent, { add, drop }) {
  const chip = (id, name, content) =>
    h("span.chip", content, h("button.quiet", { onclick: () => drop(id), "aria-label": `Remove ${name}` }, "×"));
  const options = recent.items
    .filter((job) => !jobs.some(({ id }) => id === job.id))
    .map((job) => [job.id, `${label(job)} · ${KINDS[job.kind].title}`]);
  const onchange = (event) => add(event.target.value);
  const picker = select({ id: "add", "aria-label": "Add a job", onchange }, [["", "Add a job…"], ...options]);
  if (recent.hasMore) picker.append(h("option", { disabled: true }, "Tick older jobs in the list of jobs"));
  const gone = deleted.length > 1 ? `${deleted.length} of these jobs have` : "One of these jobs has";
  return [
    h(
      ".actions",
      jobs.map((job, index) => chip(job.id, label(job), heading(job, index))),
      deleted.map((id) => chip(id, shortId(id), h("span.deleted", `${shortId(id)} (deleted)`))),
      options.length > 0 && jobs.length < MOST_JOBS && picker,
    ),
    deleted.length > 0 && notice("warning", `${gone} been deleted, and cannot be compared.`),
    beyond.length > 0 && [
      notice("warning", `A chart holds ${MOST_JOBS} jobs. Remove one above to make room for the next of these:`),
      h(
        ".actions",
        beyond.map((id) => chip(id, shortId(id), named(id))),
      ),
    ],
  ];
}

/** The chart, and the choice of its metric. Each run is `{job, curves}`. */
function comparedCurves(signal, wanted, onChoose) {
  const figure = chart("Curves", null, signal);
  let runs = [];
  const onchange = (event) => {
    onChoose((wanted = event.target.value));
    element.show(runs);
  };
  const picker = region("div", ({ names, name }) =>
    select(
      { id: "metric", "aria-label": "Metric", value: name, onchange },
      names.map((each) => [each, each]),
    ),
  );
  const remarks = region(".stack", (texts) => texts.map((text) => notice("info", text)));
  const element = h(".stack", remarks, figure);
  figure.classList.add("tall");
  figure.querySelector("figcaption").append(picker);
  element.show = (latest) => {
    runs = latest;
    const names = [...new Set(runs.flatMap(({ curves }) => curves.map(({ name }) => name)))].sort();
    const usual = runs.flatMap(({ job }) =>
      KINDS[job.kind].charts.flatMap(({ lines }) => lines.map(({ name }) => name)),
    );
    const having = (name) => runs.filter(({ curves }) => curves.some((each) => each.name === name));
    const commonest = [...usual, ...names].toSorted((a, b) => having(b).length - having(a).length)[0];
    const name = [wanted, commonest].find((each) => names.includes(each));
    const line = ({ job, curves }, index) =>
      curves.filter((each) => each.name === name).map((each) => ({ ...each, label: label(job), ...pen(index) }));
    const lacking = runs.filter((run) => !having(name).includes(run)).map(({ job }) => label(job));
    const texts = [
      name && wanted && wanted !== name && `None of these jobs has \`${wanted}\`, so the chart shows \`${name}\`.`,
      name && lacking.length > 0 && `The chart leaves out ${listed(lacking)}, for lack of \`${name}\`.`,
      !name && runs.length > 0 && "None of these jobs has a curve yet.",
    ];
    remarks.show(texts.filter(Boolean));
    element.hidden = !runs.length;
    figure.hidden = !name;
    picker.show({ names, name });
    figure.show(runs.flatMap(line));
  };
  return element;
}

export async function comparePage({ query, signal }) {
  const choice = { job: [...new Set(query.getAll("job"))], metric: query.get("metric") };
  const choose = (changes) => remember(Object.assign(choice, changes));
  const chooseJobs = (ids) => {
    choose({ job: [...new Set(ids)] });
    refresh();
  };
  const edits = {
    add: (id) => chooseJobs([...choice.job, id]),
    drop: (id) => chooseJobs(choice.job.filter((each) => each !== id)),
  };
  const recent = await list("v1/jobs", {}, { most: 200 });
  const [chips, details] = [region(".stack", (asked) => chooser(asked, recent, edits)), region(".stack", tables)];
  const curves = comparedCurves(signal, choice.metric, (metric) => choose({ metric }));
  const gone = new Set();
  let jobs = [];

  async function runOf(id) {
    const [job, metrics] = await Promise.all([path`v1/jobs/${id}`, path`v1/jobs/${id}/metrics`].map(getIfThere));
    if (job && metrics) return [{ job, curves: metrics.data }];
    gone.add(id);
    return [];
  }

  async function load() {
    const asked = choice.job;
    const living = asked.filter((id) => !gone.has(id));
    const [fitting, beyond] = [living.slice(0, MOST_JOBS), living.slice(MOST_JOBS)];
    const runs = (await Promise.all(fitting.map(runOf))).flat();
    if (runs.length < fitting.length && beyond.length) return load(); // a deleted job has made room
    jobs = runs.map(({ job }) => job);
    curves.show(runs);
    details.show(jobs.map(({ id, name, spec, pins, result }) => ({ id, name, spec, pins, result })));
    chips.show({
      jobs: jobs.map(({ id, name }) => ({ id, name })),
      deleted: asked.filter((id) => gone.has(id)),
      beyond,
    });
  }

  const refresh = await keepFresh(signal, load, () => (jobs.some(isActive) ? 2 : 10));
  return [pageHead("Compare", `Up to ${MOST_JOBS} jobs on one chart.`), h(".stack", chips, curves, details)];
}
