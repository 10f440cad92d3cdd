// The datasets that a job reads, and what it made of them.

import { getIfThere, path } from "../api.js";
import { h, region, sentence } from "../dom.js";
import { datasetLink } from "../links.js";
import { card } from "../parts/basics.js";
import { datasetReport } from "../parts/dataset-report.js";
import { isMapping } from "../yaml.js";

const ABOUT_DATA = [
  "data_unpaired",
  "data_split",
  "split_not_stable",
  "data_mixed",
  "data_prepared",
  "prompts_prepared",
  "class_weights",
  "eval_overlap",
];

// Two evaluation sets may also be named `feedback` and `snapshot`.
const isFeedback = ({ feedback }) => typeof feedback === "string" && !/^ds_[0-9A-Za-z]+$/.test(feedback);

/** Pairs of a spec's field and the id or hub data set that it names. */
function sources({ train, eval: heldOut }) {
  const isNamed = isMapping(heldOut) && !("hub" in heldOut) && !isFeedback(heldOut);
  const others = isNamed
    ? Object.entries(heldOut).map(([name, source]) => [`data.eval.${name}`, source])
    : [["data.eval", heldOut]];
  const mixed = train?.mix?.map((source, place) => [`data.train.mix.${place}`, source.dataset ?? source]);
  const all = [...(mixed ?? [["data.train", train]]), ...others].filter(([, source]) => source);
  return all.map(([field, source]) => [field, source.snapshot ?? source]);
}

function sourceCard({ field, source, report }) {
  if (source.hub)
    return card(source.hub, field, report ? datasetReport(report) : h("p.hint", "It is read when the job starts."));
  if (!report) return card(source, field, h("p.hint", "This dataset has been deleted."));
  return card(h("a", { href: datasetLink(source) }, report.name), field, datasetReport(report));
}

export function dataPanel() {
  const uploaded = new Map();
  const element = region(".stack", ({ notes, datasets }) => [
    notes.length > 0 &&
      card(
        "In this job",
        null,
        h(
          "ul.notes",
          notes.map(({ level, message }) => h(`li.${level}`, sentence(message))),
        ),
      ),
    datasets.map(sourceCard),
  ]);

  async function reportOf(field, source, events) {
    if (source.hub)
      return events.findLast(({ code, data }) => code === "data_read" && data.field === field)?.data.report;
    if (!uploaded.has(source)) uploaded.set(source, await getIfThere(path`v1/datasets/${source}`));
    return uploaded.get(source);
  }

  async function refresh(job, events) {
    const described = async ([field, source]) => ({ field, source, report: await reportOf(field, source, events) });
    const notes = events.filter(({ code, attempt }) => ABOUT_DATA.includes(code) && attempt === job.attempt);
    element.show({ notes, datasets: await Promise.all(sources(job.spec.data).map(described)) });
  }

  return { title: "Data", element, refresh };
}
