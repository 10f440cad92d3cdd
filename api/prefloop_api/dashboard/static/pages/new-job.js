// Writing and submitting a job: data, then a kind of job, then its settings.

import { get, list, path } from "../api.js";
import { fill, h, region } from "../dom.js";
import { setValue, valueAt } from "../form/draft.js";
import { specEditor } from "../form/editor.js";
import { canRead, datasetField, draftFrom, kindFor } from "../form/examples.js";
import { count } from "../format.js";
import { KINDS } from "../kinds.js";
import { emptyState, notice, pageHead, select } from "../parts/basics.js";
import { datasetReport, datasetRows } from "../parts/dataset-report.js";
import { uploader } from "../parts/uploader.js";
import { isAdmin } from "../session.js";

const step = (number, title, ...children) => h("section.stack", h("h2.step", h("span.place", number), title), children);

/** Uploading a dataset or choosing an earlier one. Its `show(id)` shows that dataset's report. */
function dataStep(datasets, onChoose) {
  const report = h(".stack");
  const onchange = ({ target }) => target.value && onChoose(datasets.find(({ id }) => id === target.value));
  const earlier = region("div", ({ id, total }) => {
    const options = datasets.map((each) => [each.id, `${each.name} · ${count(each.rows)} ${each.kind}`]);
    const picker = select({ id: "dataset", value: id, onchange }, [["", "Choose…"], ...options]);
    return total > 0 && h("label.field", h("span", "Or use an uploaded dataset"), picker);
  });
  const onUploaded = (dataset) => {
    datasets.unshift(dataset);
    onChoose(dataset);
  };
  const element = h(".card.stack", uploader(onUploaded), earlier, report);
  let shown;
  element.show = async (id) => {
    const dataset = datasets.find((each) => each.id === id);
    earlier.show({ id: dataset?.id ?? "", total: datasets.length });
    if (dataset === shown) return;
    shown = dataset;
    const rows = dataset && (await datasetRows(dataset, 3).catch((error) => notice("error", error.message)));
    if (dataset === shown) fill(report, dataset && [datasetReport(dataset), rows]);
  };
  return element;
}

function exampleCards(onChoose) {
  return region(".examples", (chosen) =>
    Object.entries(KINDS).map(([kind, { title, summary }]) => {
      const attributes = { "aria-pressed": kind === chosen, onclick: () => onChoose(kind) };
      return h("button.example", attributes, h("strong", title), h("span.hint", summary));
    }),
  );
}

async function startingPoints(query) {
  const [schema, examples, datasets, models, copied] = await Promise.all([
    get("v1/spec/schema"),
    get("dashboard/static/examples.json"),
    list("v1/datasets"),
    list("v1/models"),
    query.has("copy") && get(path`dashboard/specs/${query.get("copy")}`),
  ]);
  const newestFirst = models.items.toSorted((a, b) => new Date(b.created_at) - new Date(a.created_at));
  const rewardModel = query.get("reward") ?? newestFirst.find(({ kind }) => kind === "reward_model")?.id;
  return { schema, examples, known: { datasets: datasets.items, models: newestFirst }, copied, rewardModel };
}

export async function newJobPage({ query }) {
  if (!isAdmin())
    return emptyState("This key can only read", "Sign out, and sign in with the admin key to submit jobs.");
  const { schema, examples, known, copied, rewardModel } = await startingPoints(query);
  const startFrom = (kind) => editor.load(draftFrom(examples, kind, dataset, rewardModel));
  const [data, kinds] = [dataStep(known.datasets, chooseDataset), exampleCards(startFrom)];
  const editor = specEditor(schema, known, (draft) => {
    const named = valueAt(draft, datasetField(draft.kind));
    dataset = known.datasets.find(({ id }) => id === named) ?? dataset;
    data.show(dataset?.id);
    kinds.show(draft.kind);
  });
  let dataset = known.datasets.find(({ id }) => id === query.get("dataset"));

  /** The settings are kept, unless this kind of job cannot read the dataset. A mix gains it as a source. */
  function chooseDataset(chosen) {
    dataset = chosen;
    const { draft } = editor;
    if (!canRead(draft, chosen)) return startFrom(kindFor(chosen));
    const field = datasetField(draft.kind);
    const mix = valueAt(draft, `${field}.mix`) ?? valueAt(draft, field);
    if (!Array.isArray(mix)) setValue(draft, field, chosen.id);
    else if (!mix.some((source) => (source?.dataset ?? source) === chosen.id)) mix.push(chosen.id);
    editor.load(draft);
  }

  if (copied) editor.load(copied);
  else if (query.has("reward")) startFrom("ppo");
  else startFrom(kindFor(dataset));
  const steps = [
    step(1, "Bring your data", data),
    step(2, "Start from an example", kinds),
    step(3, "Adjust it", editor.fields),
  ];
  const subtitle = copied ? "A copy of an earlier job." : "The examples are small enough for a CPU.";
  return [pageHead("New job", subtitle), h(".composer", h(".steps", steps), h("aside", editor.panel))];
}
