// Finding the labels of a dataset that a reward model contradicts.

import { getIfThere, list, path } from "../api.js";
import { findingsView, save } from "../audit/findings.js";
import { keepResult, outlastsReload, resultOf } from "../audit/results.js";
import { fill, h, region } from "../dom.js";
import { count, counted } from "../format.js";
import { remember } from "../links.js";
import { modelOption } from "../model/names.js";
import { emptyState, notice, pageHead, select } from "../parts/basics.js";
import { datasetOption } from "../parts/dataset-label.js";
import { named } from "../parts/names.js";
import { labelled } from "../parts/typed.js";
import { postForLines } from "../stream.js";

const LIMITS = [100, 20, 1000];
const NOT_KEPT = "The browser has no room to keep this result through a reload. “Save as JSON” keeps it.";

function standing({ result, isRunning, dataset }) {
  const [done, rows] = [result?.audit.rows, result?.rows];
  if (isRunning) {
    const doing = result
      ? `Scored ${count(done)} of ${counted(rows, "row")}`
      : "Waiting for the model and the first rows";
    return h(
      ".standing",
      h("strong", doing),
      h("progress.running", { max: rows, "aria-label": "Progress", ...(result && { value: done }) }),
    );
  }
  if (!result) return null;
  if (done === rows) return h("p", `All ${counted(rows, "row")} of `, named(dataset), " were read.");
  return notice(
    "warning",
    `Stopped after the first ${count(done)} of ${counted(rows, "row")}. What follows is of those only.`,
  );
}

/** Rows of a collection's snapshot lead back to it, while it lasts. */
async function collectionOf({ name, origin }) {
  return origin.format === "feedback" && (await getIfThere(`${path`v1/feedback/${name}`}?limit=1`)) ? name : null;
}

function auditForm(datasets, models, query, signal) {
  const choice = (name, options) => {
    const control = select({ name, required: true }, [["", "Choose…"], ...options]);
    control.value = query.get(name) ?? (options.length === 1 ? options[0][0] : "");
    return control;
  };
  const dataset = choice(
    "dataset",
    datasets.map((each) => [each.id, datasetOption(each, datasets)]),
  );
  const model = choice("model", models.map(modelOption));
  const limit = select(
    { value: LIMITS.find((most) => String(most) === query.get("limit")) ?? LIMITS[0] },
    LIMITS.map((most) => [most, `The firmest ${count(most)}`]),
  );
  const missing = [dataset, model].filter((control) => control.selectedIndex < 0);
  const absence = ({ name }) =>
    notice(
      "warning",
      `${query.get(name)} cannot be used: it has been deleted, or is of another kind. Choose a ${name}.`,
    );
  for (const control of missing) control.value = "";

  const outlet = h(".stack", missing.map(absence));
  const progress = region("div", standing);
  const room = region("div", (isAtRisk) => isAtRisk && notice("info", NOT_KEPT));
  const findings = region(".stack", (result) => result && findingsView(result, result.collection));
  const start = h("button.primary", "Run the audit");
  const stop = h("button", { type: "button", onclick: () => stopper.abort() }, "Stop");
  const chosen = () => datasets.find(({ id }) => id === dataset.value);
  const keep = h("button", { type: "button", onclick: () => save(resultOf(key()), chosen()) }, "Save as JSON");
  const key = () => `${dataset.value} ${model.value}`;
  const rememberChoices = () => remember({ dataset: dataset.value, model: model.value, limit: limit.value });
  let stopper = null;

  function draw() {
    const [result, isRunning] = [resultOf(key()), stopper !== null];
    const hadFocus = [start, stop].includes(document.activeElement);
    for (const control of [dataset, model, limit]) control.disabled = isRunning;
    [start.hidden, stop.hidden, keep.hidden] = [isRunning, !isRunning, isRunning || !result];
    if (hadFocus) (isRunning ? stop : start).focus();
    progress.show({
      result: result && { rows: result.rows, audit: { rows: result.audit.rows } },
      isRunning,
      dataset: dataset.value,
    });
    room.show(Boolean(result) && !isRunning && !outlastsReload(key()));
    findings.show(result ?? null);
  }

  async function run() {
    const ended = AbortSignal.any([signal, (stopper = new AbortController()).signal]);
    const body = { model: model.value, limit: Number(limit.value) };
    fill(outlet);
    keepResult(key(), null);
    draw();
    try {
      const collection = await collectionOf(chosen());
      for await (const result of postForLines(path`dashboard/audit/${dataset.value}`, body, ended)) {
        keepResult(key(), { ...result, collection });
        draw();
      }
    } catch (error) {
      if (!ended.aborted) fill(outlet, notice("error", error.message.replace(/^model: /, "")));
    }
    stopper = null;
    draw();
  }

  function onchange() {
    rememberChoices();
    fill(outlet);
    draw();
  }

  function onsubmit(event) {
    event.preventDefault();
    rememberChoices();
    run();
  }

  draw();
  const fields = [labelled("Dataset", dataset), labelled("Reward model", model), labelled("Rows to list", limit)];
  const controls = [h(".field-grid", fields), h(".actions", start, stop, keep), outlet, progress, room];
  return [h("form.card.stack", { onsubmit, onchange }, controls), findings];
}

export async function auditPage({ query, signal }) {
  const [{ items: datasets }, { items: models }] = await Promise.all([
    list("v1/datasets", {}, { keep: ({ kind }) => kind !== "prompts" }),
    list("v1/models", { kind: "reward_model" }),
  ]);
  const about = "The labels that a reward model contradicts most firmly are the likeliest to be wrong.";
  const lack = (what, href, label) =>
    emptyState(`There is no ${what} yet`, "An audit needs one.", h("a.button", { href }, label));
  const content =
    (!datasets.length && lack("dataset of pairs or thumbs", "#/datasets", "Go to the datasets")) ||
    (!models.length && lack("reward model", "#/models", "Go to the models")) ||
    auditForm(datasets, models, query, signal);
  return [pageHead("Audit labels", about), h(".stack", content)];
}
