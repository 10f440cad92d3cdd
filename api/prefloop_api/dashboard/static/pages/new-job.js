// Writing and submitting a job: data, then a kind of job, then its settings.

import { get, list } from "../api.js";
import { fill, h, region } from "../dom.js";
import { dataField, isHub, isMix, lacking, recordOf, recordsOf, withSource } from "../form/data.js";
import { valueAt } from "../form/draft.js";
import { specEditor } from "../form/editor.js";
import { asKind, kindFor, kindsInOrder, linkedDraft } from "../form/examples.js";
import { marksIn } from "../form/marks.js";
import { sections } from "../form/sections.js";
import { sendingPanel } from "../form/sending.js";
import { sourcesField } from "../form/sources.js";
import { KINDS, trains } from "../kinds.js";
import { remember } from "../links.js";
import { card, emptyState, notice, pageHead } from "../parts/basics.js";
import { datasetLabel } from "../parts/dataset-label.js";
import { datasetReport } from "../parts/dataset-report.js";
import { datasetRows } from "../parts/dataset-rows.js";
import { dropzone, rereading, uploadList } from "../parts/uploader.js";
import { isAdmin } from "../session.js";

const step = (number, title, ...children) => h("section.stack", h("h2.step", h("span.place", number), title), children);

/** All that the form can offer. */
async function readKnown() {
  const [schema, examples, rewards, datasets, collections, models] = await Promise.all([
    ...["v1/spec/schema", "dashboard/static/examples.json", "dashboard/rewards"].map((url) => get(url)),
    ...["v1/datasets", "v1/feedback", "v1/models"].map(async (url) => (await list(url)).items),
  ]);
  models.sort((a, b) => new Date(b.created_at) - new Date(a.created_at));
  return { schema, examples, rewards, datasets, collections, models };
}

function reportOf(dataset) {
  const rows = h("div");
  datasetRows(dataset, 3).then(
    (table) => fill(rows, table),
    (error) => fill(rows, notice("error", error.message)),
  );
  return [datasetReport(dataset, rereading(dataset)), rows];
}

/** Said as soon as the data and the kind disagree, with a kind that would do. */
function misfit(known, draft, startFrom) {
  const record = recordsOf(draft, known).find((each) => lacking(draft, each));
  if (!record) return null;
  const name = record.id ? datasetLabel(record, known.datasets) : record.name;
  const kind = kindFor(known, record);
  return [
    notice("warning", `${KINDS[draft.kind].title} needs ${lacking(draft, record)}, and ${name} has none.`),
    h(".actions", h("button", { onclick: () => startFrom(kind) }, `Switch to ${KINDS[kind].title}`)),
  ];
}

function exampleCards(known, draft, startFrom) {
  const records = recordsOf(draft, known);
  return kindsInOrder(known).map((kind) => {
    const isChosen = kind === draft.kind;
    const needs = records.map((record) => lacking(isChosen ? draft : { kind }, record)).find(Boolean);
    const attributes = { "aria-pressed": isChosen, "data-key": kind, onclick: () => isChosen || startFrom(kind) };
    const { title, summary } = KINDS[kind];
    return h(
      "button.example",
      attributes,
      h("strong", title),
      h("span.hint", summary),
      needs && h("span.tag", `Needs ${needs}`),
    );
  });
}

/** Gives the page's elements, and `open(linked)` to show the first draft. */
function composer(known, signal) {
  const [steps, cards, warning] = [h(".steps"), h(".examples"), h(".stack")];
  const [data, fields] = [h("fieldset.plain"), h("fieldset.card.spec-fields")];
  const report = region(".stack", (id) => id && reportOf(recordOf(id, known)));
  const locked = h("p.notice.warning", { hidden: true }, "The form waits until the YAML can be read.");
  const marks = marksIn(steps);
  const editor = specEditor({ signal, marks, draw, onChange, lock });
  const sending = sendingPanel(editor, marks, signal);
  const chosenData = () => valueAt(form.draft, dataField(form.draft.kind));
  // What form/fields.js and its kin draw from. `kept` holds what a switch or a Remove button took out of the draft.
  const { change, restructure, splice } = editor;
  const form = {
    root: known.schema,
    known,
    opened: new Set(),
    kept: new Map(),
    change,
    restructure,
    splice,
    choose,
    watch,
  };
  let [watchers, dataText, dataChosenAt, openedAt] = [[], null, 0, 0];

  /** An evaluation keeps the draft that it came from, or a look at one would turn held-out data into training data. */
  function startFrom(kind, isChosen = true) {
    const { draft: now = {}, detour } = editor.state ?? {};
    const isDetour = detour && !trains(now.kind) && detour.data === JSON.stringify(now.data?.eval);
    const old = isDetour ? detour.from : now;
    const draft = asKind(known, kind, old);
    editor.start(draft, { isChosen, detour: !trains(kind) && { from: old, data: JSON.stringify(draft.data.eval) } });
  }

  function draw({ isNew } = {}) {
    const { draft } = Object.assign(form, { draft: editor.state.draft });
    if (isNew) {
      form.kept.clear();
      openedAt = performance.now();
    }
    if (dataText !== JSON.stringify([chosenData()]))
      [dataText, dataChosenAt] = [JSON.stringify([chosenData()]), performance.now()];
    watchers = [];
    fill(data, sourcesField(form, dataField(draft.kind), { label: trains(draft.kind) ? "Train on" : "Evaluate on" }));
    fill(warning, misfit(known, draft, startFrom));
    report.show(recordOf(chosenData(), known)?.id);
    fill(cards, exampleCards(known, draft, startFrom));
    fill(fields, sections(form));
  }

  /** For what depends on a field that is typed in, which is no reason to draw the form anew. */
  function watch(update) {
    watchers.push(update);
    update();
  }

  function onChange() {
    sending.outdate();
    queueMicrotask(() => watchers.forEach((update) => update()));
  }

  function lock(isLocked) {
    data.disabled = fields.disabled = isLocked;
    locked.hidden = !isLocked;
  }

  /** An example that nobody has chosen or edited gives way to one that suits the data. */
  function choose(field, value) {
    restructure(field, value, { isEdit: false });
    const { draft, isEdited, isChosen } = editor.state;
    const [record] = recordsOf(draft, known);
    if (record && lacking(draft, record) && !isEdited && !isChosen) startFrom(kindFor(known, record), false);
  }

  /** An upload that ends after other data was chosen does not take its place, nor does it join another draft's mix. */
  function onUploaded({ dataset, earlier, isReplaced, askedAt }) {
    known.datasets = [
      dataset,
      ...known.datasets.filter(({ id }) => id !== dataset.id && !(isReplaced && id === earlier.id)),
    ];
    const [field, named] = [dataField(form.draft.kind), JSON.stringify(form.draft.data ?? {})];
    const succeeds = earlier && named.includes(earlier.id);
    const isWanted = askedAt > (isMix(chosenData()) ? openedAt : dataChosenAt);
    if (data.disabled || !(succeeds || isWanted)) return void editor.redraw();
    if (succeeds) choose("data", (old) => JSON.parse(JSON.stringify(old).replaceAll(earlier.id, dataset.id)));
    else {
      if (isHub(chosenData())) form.kept.set(`hub ${field}`, chosenData());
      choose(field, (old) => withSource(field, old, dataset.id));
    }
    return true;
  }

  function open(linked) {
    if (linked) editor.start(linked.draft, { isChosen: linked.isChosen });
    else if (editor.state) editor.resume();
    else startFrom(kindFor(known), false);
  }

  const afresh = h(
    "button",
    { onclick: () => startFrom(KINDS[form.draft.kind] ? form.draft.kind : kindFor(known)) },
    "Start afresh",
  );
  fill(
    steps,
    step(1, "Bring your data", h(".card.stack", dropzone(), uploadList(signal, onUploaded), data, warning, report)),
    step(2, "Start from an example", cards, editor.shelf),
    step(3, "Adjust it", locked, fields),
  );
  const panel = card("Spec", "Edit it here or in the form, or paste your own.", h(".stack", editor.element, sending));
  return { open, afresh, element: h(".composer", steps, h("aside", panel)) };
}

export async function newJobPage({ query, signal }) {
  if (!isAdmin())
    return emptyState("This key can only read", "Sign out, and sign in with the admin key to submit jobs.");
  const known = await readKnown();
  const linked = await linkedDraft(known, query);
  if (signal.aborted) return null;
  const { open, afresh, element } = composer(known, signal);
  open(linked);
  remember({}); // or a reload would start the link's draft again
  const start = query.has("copy") ? "A copy of an earlier job." : "The examples are small enough for a CPU.";
  return [pageHead("New job", `${start} This tab keeps your draft until you submit it.`, afresh), element];
}
