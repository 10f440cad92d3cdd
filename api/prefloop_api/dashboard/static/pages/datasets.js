// The uploaded datasets, and one dataset's report and rows.

import { PATIENT, getIfThere, list, path, remove } from "../api.js";
import { h, region } from "../dom.js";
import { ago, count, words } from "../format.js";
import { auditLink, datasetLink, newJobLink } from "../links.js";
import { ask, card, emptyState, pageHead, table } from "../parts/basics.js";
import { datasetLabel, holdings } from "../parts/dataset-label.js";
import { datasetReport } from "../parts/dataset-report.js";
import { datasetRows } from "../parts/dataset-rows.js";
import { dropzone, rereading, uploadList } from "../parts/uploader.js";
import { isAdmin } from "../session.js";

function datasetTable(datasets) {
  const name = (dataset) => [
    h("a.name", { href: datasetLink(dataset.id) }, datasetLabel(dataset, datasets)),
    dataset.origin.format === "feedback" && [" ", h("span.tag", "Feedback snapshot")],
    h(".hint.mono.wide-only", dataset.id),
  ];
  const columns = [
    { title: "Dataset", cell: name },
    { title: "Holds", cell: ({ kind }) => words(kind) },
    { title: "Rows", style: ".number", cell: ({ rows }) => count(rows) },
    { title: "Skipped", style: ".number.wide-only", cell: ({ skipped }) => count(skipped) },
    { title: "Uploaded", style: ".number.hint.wide-only", cell: (dataset) => ago(dataset.created_at) },
  ];
  const advice = isAdmin() ? "Upload pairs, thumbs up and down, or prompts." : "Uploading one needs the admin key.";
  return datasets.length ? h(".card.flush", table(columns, datasets)) : emptyState("No datasets yet", advice);
}

function open(dataset) {
  location.assign(datasetLink(dataset.id));
  return true;
}

export async function datasetsPage({ signal }) {
  let { items } = await list("v1/datasets");
  const datasets = region("div", datasetTable);
  datasets.show(items);
  const onUploaded = ({ dataset, earlier, isReplaced, isAlone }) => {
    items = [dataset, ...items.filter(({ id }) => id !== dataset.id && !(isReplaced && id === earlier.id))];
    datasets.show(items);
    return isAlone && open(dataset);
  };
  return [pageHead("Datasets"), h(".stack", isAdmin() && [dropzone(), uploadList(signal, onUploaded)], datasets)];
}

function askToDelete(dataset, label) {
  const loss = `Its ${holdings(dataset)} go for good.`;
  ask({
    title: `Delete ${label}?`,
    body: h("p", `${loss} Jobs and models that learnt from it stay, but those jobs can no longer be resumed.`),
    confirm: "Delete the dataset",
    destroys: true,
    action: () => remove(path`v1/datasets/${dataset.id}`, PATIENT),
    leaveFor: "#/datasets",
  });
}

export async function datasetPage({ id, signal }) {
  const dataset = await getIfThere(path`v1/datasets/${id}`);
  if (!dataset) {
    const back = h("a.button", { href: "#/datasets" }, "Go to the datasets");
    return emptyState("This dataset is not here", "It has been deleted, or the address is mistyped.", back);
  }
  const [rows, { items }] = await Promise.all([datasetRows(dataset, 20), list("v1/datasets")]);
  const label = datasetLabel(dataset, items);
  const actions = [
    isAdmin() && h("button.danger", { onclick: () => askToDelete(dataset, label) }, "Delete"),
    dataset.kind !== "prompts" && h("a.button", { href: auditLink({ dataset: id }) }, "Audit its labels"),
    isAdmin() && h("a.button.primary", { href: newJobLink({ dataset: id }) }, "Train on it"),
  ];
  const onUploaded = (news) => news.earlier?.id === id && open(news.dataset);
  return [
    pageHead(label, [h("span.mono", id), ` · uploaded ${ago(dataset.created_at)}`], actions),
    h(
      ".stack",
      isAdmin() && uploadList(signal, onUploaded),
      h(".card", datasetReport(dataset, isAdmin() && rereading(dataset))),
      card("Rows", null, rows),
    ),
  ];
}
