// Starting a spec from an example.

import { setValue } from "./draft.js";

export const datasetField = (kind) => (kind === "evaluate" ? "data.eval" : "data.train");

/** The example that is the most natural use of a dataset. */
export const exampleFor = (examples, dataset) => examples.find(({ datasets }) => datasets[0] === dataset.kind);

/** The example's spec, with the person's own dataset and reward model wherever they fit. */
export function draftFrom(example, dataset, rewardModel) {
  const draft = structuredClone(example.spec);
  if (dataset && example.datasets.includes(dataset.kind)) setValue(draft, datasetField(draft.kind), dataset.id);
  const field = { ppo: "rewards.0.model", evaluate: "model.base" }[draft.kind];
  if (field && rewardModel) setValue(draft, field, rewardModel);
  return draft;
}

export function canRead(examples, draft, dataset) {
  if (draft.kind === "evaluate" && draft.judge) return true; // a policy needs only prompts, which every dataset has
  return examples.some(({ spec, datasets }) => spec.kind === draft.kind && datasets.includes(dataset.kind));
}
