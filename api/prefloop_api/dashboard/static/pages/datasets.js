// The uploaded datasets, and one dataset's report and rows.

import { get, list, path } from "../api.js";
import { h } from "../dom.js";
import { ago, count, words } from "../format.js";
import { datasetLink, newJobLink } from "../links.js";
import { card, emptyState, pageHead, table } from "../parts/basics.js";
import { datasetReport, datasetRows } from "../parts/dataset-report.js";
import { uploader } from "../parts/uploader.js";
import { isAdmin } from "../session.js";

const COLUMNS = [
  {
    title: "Dataset",
    cell: ({ id, name }) => [h("a.name", { href: datasetLink(id) }, name), h(".hint.mono.wide-only", id)],
  },
  { title: "Holds", cell: ({ kind }) => words(kind) },
  { title: "Rows", style: ".number", cell: ({ rows }) => count(rows) },
  { title: "Skipped", style: ".number.wide-only", cell: ({ skipped }) => count(skipped) },
  { title: "Uploaded", style: ".number.hint.wide-only", cell: (dataset) => ago(dataset.created_at) },
];

export async function datasetsPage({ signal }) {
  const { items } = await list("v1/datasets");
  const advice = isAdmin()
    ? "Upload pairs, thumbs up and down, or prompts below."
    : "Uploading one needs the admin key.";
  const open = (dataset) => signal.aborted || location.assign(datasetLink(dataset.id));
  const datasets = items.length ? h(".card.flush", table(COLUMNS, items)) : emptyState("No datasets yet", advice);
  return [pageHead("Datasets"), h(".stack", datasets, isAdmin() && card("Upload", null, uploader(open)))];
}

export async function datasetPage({ id }) {
  const dataset = await get(path`v1/datasets/${id}`);
  const train = isAdmin() && h("a.button", { href: newJobLink({ dataset: id }) }, "Train on it");
  return [
    pageHead(dataset.name, [h("span.mono", id), ` · uploaded ${ago(dataset.created_at)}`], train),
    h(".stack", h(".card", datasetReport(dataset)), card("Rows", null, await datasetRows(dataset, 20))),
  ];
}
