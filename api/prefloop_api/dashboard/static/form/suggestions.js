// What the form offers for a field that takes any text: published models, aliases, columns and allowed addresses.

import { h } from "../dom.js";
import { KINDS, MODEL_KINDS } from "../kinds.js";

const LISTS = [
  [/^(ppo\.critic|(judge|rewards\.\d+)\.model)$/, "reward_model"],
  [/^(judge|rewards\.\d+)\.llm$/, "policy"],
  [/^(model\.base|model\.tokenizer|baseline)$/, "model"],
  [/^(judge|rewards\.\d+)\.url$/, "url"],
  [/\.(subset_)?column$/, "column"],
  [/^promote\.alias$/, "alias"],
];

export function suggestionsFor(field, kind) {
  const writes = field === "model.base" && KINDS[kind]?.makes === "policy";
  const list = writes ? "policy" : LISTS.find(([fields]) => fields.test(field))?.[1];
  return list && `suggested-${list}`;
}

/** Pairs of a name and what it means. `models` are newest first. */
function modelNames(models) {
  return [...Map.groupBy(models, ({ name }) => name)].flatMap(([name, versions]) => [
    ...versions.flatMap(({ id, aliases }) => aliases.map((alias) => [`${name}@${alias}`, `Now ${id}`])),
    [name, `The newest, now ${versions[0].id}`],
    ...versions.map(({ id, kind }) => [id, MODEL_KINDS[kind]]),
  ]);
}

/** `datasets` are those that the draft reads. */
export function suggestionLists({ models, rewards }, datasets) {
  const plain = (values) => [...new Set(values)].map((value) => [value]);
  const ofKind = (kind) => [kind, modelNames(models.filter((model) => model.kind === kind))];
  const lists = {
    ...Object.fromEntries(Object.keys(MODEL_KINDS).map(ofKind)),
    model: modelNames(models),
    url: plain(rewards.urls),
    column: plain(datasets.flatMap((dataset) => dataset.extra_columns ?? [])),
    alias: plain(models.flatMap(({ aliases }) => aliases)),
  };
  const option = ([value, label]) => h("option", { value, label });
  return Object.entries(lists).map(([name, options]) =>
    h("datalist", { id: `suggested-${name}` }, options.map(option)),
  );
}
