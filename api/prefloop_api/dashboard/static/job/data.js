// The datasets that a job reads, and what it made of them.

import { getIfThere, path } from "../api.js";
import { fill, h, region, sentence } from "../dom.js";
import { isNamed } from "../form/data.js";
import { count, percent } from "../format.js";
import { card, table } from "../parts/basics.js";
import { datasetReport } from "../parts/dataset-report.js";
import { named } from "../parts/names.js";
import { isMapping } from "../yaml.js";
import { renderingCard } from "./rendering.js";

const ABOUT_DATA = [
  "data_unpaired",
  "data_split",
  "split_not_stable",
  "data_prepared",
  "prompts_prepared",
  "class_weights",
  "eval_overlap",
];

/** Each source as `{field, id, hub, feedback}`, where `id` is an uploaded dataset's or a snapshot's. */
function sources({ train, eval: heldOut }) {
  const others = isNamed("data.eval", heldOut)
    ? Object.entries(heldOut).map(([name, source]) => [`data.eval.${name}`, source])
    : [["data.eval", heldOut]];
  const mixed = train?.mix?.map((source, place) => [`data.train.mix.${place}`, source]);
  return [...(mixed ?? [["data.train", train]]), ...others]
    .filter(([, source]) => source)
    .map(([field, source]) => {
      const { dataset, snapshot, hub, feedback } = isMapping(source) ? source : { dataset: source };
      return { field, id: dataset ?? snapshot, hub, feedback };
    });
}

const sourceName = ({ id, hub }) => hub ?? named(id);

function sourceCard(source) {
  const { field, hub, feedback, report } = source;
  const about = [
    field.startsWith("data.train") ? "Trained on" : "Held out",
    " · ",
    h("span.mono", field),
    feedback && [" · a snapshot of the feedback in ", named(`feedback:${feedback}`), ", taken at submission"],
  ];
  const absent = hub ? "It is read when the job starts." : "This dataset has been deleted.";
  return card(sourceName(source), about, report ? datasetReport(report) : h("p.hint", absent));
}

function mixCard(mixed) {
  const figure = (title, name, style = "") => ({
    title,
    style: `.number${style}`,
    cell: ({ counts }) => count(counts[name]),
  });
  const columns = [
    { title: "Source", cell: sourceName },
    figure("Read", "read", ".wide-only"),
    figure("Held out", "held_out"),
    figure("Trained on", "trained"),
    { title: "Repeats", style: ".number", cell: ({ counts }) => `${counts.repeat}×` },
    { title: "Share", style: ".number", cell: ({ counts }) => percent(counts.share ?? 0) },
  ];
  return card("The mix", `In ${mixed[0].counts.unit}. A share is of one epoch, with repeats.`, table(columns, mixed));
}

/** Of the last attempt that read the data. One that only publishes or compares reads none. */
function notesOf(events) {
  const last = events.findLast(({ code }) => code === "data_prepared")?.attempt;
  return events.filter(({ code, attempt }) => ABOUT_DATA.includes(code) && attempt >= last);
}

/** The server calls a source by its field, and this page by its name. */
function note({ level, message, source }) {
  const isAbout = source && message.startsWith(`${source.field}: `);
  return h(`li.${level}`, isAbout && sourceName(source), sentence(message.slice(isAbout ? source.field.length : 0)));
}

export function dataPanel() {
  const uploaded = new Map();
  const made = region(".stack", ({ notes, mixed }) => [
    notes.length > 0 && card("In this job", null, h("ul.notes", notes.map(note))),
    mixed.length > 0 && mixCard(mixed),
  ]);
  const [rendered, read] = [h("div"), region(".stack", (datasets) => datasets.map(sourceCard))];

  async function refresh(job, events) {
    const told = (wanted, { field }) =>
      events.findLast(({ code, data }) => code === wanted && data.field === field)?.data;
    const withReport = async (source) => {
      if (source.hub) return { ...source, report: told("data_read", source)?.report };
      if (!uploaded.has(source.id)) uploaded.set(source.id, await getIfThere(path`v1/datasets/${source.id}`));
      return { ...source, report: uploaded.get(source.id) };
    };
    const all = sources(job.spec.data);
    const mixed = all
      .map((source) => ({ ...source, counts: told("data_mixed", source) }))
      .filter(({ counts }) => counts);
    read.show(await Promise.all(all.map(withReport)));
    const sourceAt = (field) => all.find((source) => source.field === field);
    made.show({ notes: notesOf(events).map((event) => ({ ...event, source: sourceAt(event.data.field) })), mixed });
    if (!rendered.hasChildNodes() && [...uploaded.values()].some(Boolean))
      fill(
        rendered,
        renderingCard(job, (field) => sourceName(sourceAt(field))),
      );
  }

  return { title: "Data", element: h(".stack", made, rendered, read), refresh };
}
