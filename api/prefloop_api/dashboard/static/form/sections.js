// All settings of a draft, in the order in which people think of them.

import { h } from "../dom.js";
import { words } from "../format.js";
import { KINDS, trains } from "../kinds.js";
import { recordsOf } from "./data.js";
import { valueAt } from "./draft.js";
import { disclosure, fieldGrid, group, members, resolve } from "./fields.js";
import { rewardFields, rewardList } from "./rewards.js";
import { sourcesField } from "./sources.js";
import { suggestionLists } from "./suggestions.js";

const openSections = (kind) => ["model", "data", "rewards", "judge", "train", kind, "promote"];
const TITLES = {
  train: "Training",
  reward_model: "Loss",
  promote: "Promotion",
  wandb: "Weights & Biases",
  push_to_hub: "Hugging Face Hub",
};

/** The job's own data is chosen in the first step, and nowhere else. */
function dataFields(form, field, schema) {
  const settings = members(form, field, schema).filter(({ name }) => name !== "train" && name !== "eval");
  const heldOut = { label: "Held-out data", blank: "A share of the training data" };
  return [trains(form.draft.kind) && sourcesField(form, "data.eval", heldOut), fieldGrid(form, field, settings)];
}

function section(form, { field, schema }) {
  const title = h("h3", TITLES[field] ?? KINDS[field]?.title ?? words(field));
  const draw = { data: dataFields, judge: rewardFields }[field];
  const body = field === "rewards" ? rewardList(form, field, schema) : group(form, field, schema, draw);
  const isOpen = openSections(form.draft.kind).includes(field) || valueAt(form.draft, field) !== undefined;
  if (isOpen) return h("section.form-section", title, body);
  return disclosure(form, "details.form-section", field, title, body);
}

export function sections(form) {
  const { kind } = form.draft;
  const { mapping } = form.root.discriminator;
  if (!Object.hasOwn(mapping, kind)) return h("p.hint.form-section", "Choose a kind of job above.");
  const all = members(form, "", resolve({ $ref: mapping[kind] }, form.root)).filter(({ field }) => field !== "kind");
  const isSection = ({ field, schema }) => schema.properties || field === "rewards";
  const loose = all.filter((member) => !isSection(member));
  const first = [...openSections(kind), "generation"];
  const rank = ({ field }) => (first.includes(field) ? first.indexOf(field) : first.length);
  return [
    h("section.form-section", h(".group", fieldGrid(form, "", loose))),
    all
      .filter(isSection)
      .sort((a, b) => rank(a) - rank(b))
      .map((member) => section(form, member)),
    suggestionLists(form.known, recordsOf(form.draft, form.known)),
  ];
}
