// Starting a spec from an example.

import { KINDS, trains } from "../kinds.js";
import { setValue } from "./draft.js";

export const datasetField = (kind) => (trains(kind) ? "data.train" : "data.eval");

/** The kind of job that is the most natural use of a dataset, or the first one. */
export const kindFor = (dataset) => Object.keys(KINDS).find((kind) => !dataset || KINDS[kind].reads[0] === dataset.kind);

/** The kind's example, if it has one, with the person's own dataset and reward model wherever they fit. */
export function draftFrom(examples, kind, dataset, rewardModel) {
  const draft = { kind, ...structuredClone(examples[kind] ?? { model: {}, data: {} }) };
  if (dataset && canRead(draft, dataset)) setValue(draft, datasetField(kind), dataset.id);
  const field = draft.rewards ? "rewards.0.model" : !trains(kind) && "model.base";
  if (field && rewardModel) setValue(draft, field, rewardModel);
  return draft;
}

export function canRead(draft, dataset) {
  if (!trains(draft.kind) && draft.judge) return true; // a policy needs only prompts, which every dataset has
  return KINDS[draft.kind]?.reads?.includes(dataset.kind);
}
