// The data that a draft names: an uploaded dataset, a feedback collection or a hub data set, alone or with others.

import { KINDS, trains } from "../kinds.js";
import { isMapping } from "../yaml.js";
import { valueAt } from "./draft.js";

export const dataField = (kind) => (trains(kind) ? "data.train" : "data.eval");

// `eval: {feedback: ds_…}` is an evaluation set that is named `feedback`.
export const isFeedback = (source) =>
  typeof source?.feedback === "string" && !/^ds_[0-9A-Za-z]+$/.test(source.feedback);
export const isHub = (source) => isMapping(source) && ("hub" in source || "split" in source);
export const isMix = (data) => Array.isArray(data?.mix);
export const isNamed = (field, data) => field === "data.eval" && isMapping(data) && !isHub(data) && !isFeedback(data);

/** A bare list is a mix too, and the server's objections name it in the long form. */
export function spellOutMix(draft) {
  if (Array.isArray(draft.data?.train)) draft.data.train = { mix: draft.data.train };
  return draft;
}

export function sourcesOf(draft, field = dataField(draft.kind)) {
  const data = valueAt(draft, field);
  return (isMix(data) ? data.mix : isNamed(field, data) ? Object.values(data) : [data]).filter(Boolean);
}

/** Its dataset or collection. Undefined for hub data, and for what has been deleted. */
export function recordOf(source, { datasets, collections }) {
  if (isFeedback(source)) return collections.find(({ name }) => name === source.feedback);
  return datasets.find(({ id }) => id === (source?.dataset ?? source));
}

export const recordsOf = (draft, known) => sourcesOf(draft).flatMap((source) => recordOf(source, known) ?? []);

export const repeatOf = (source) => (isMapping(source) ? source.repeat : undefined);

export function withRepeat(source, repeat) {
  const { repeat: _, ...rest } = isMapping(source) ? source : { dataset: source };
  return repeat === undefined ? (rest.dataset ?? rest) : { ...rest, repeat };
}

export function withNamedSet(sets, source) {
  let number = Object.keys(sets).length + 1;
  while (`set-${number}` in sets) number += 1;
  return { ...sets, [`set-${number}`]: source };
}

/** `data` with `source` in its place or, where it has several, among them. */
export function withSource(field, data, source) {
  if (isMix(data)) return { ...data, mix: [...data.mix.filter(Boolean), source] };
  return isNamed(field, data) ? withNamedSet(data, source) : source;
}

/** What a job needs and `record` lacks, such as "pairs". Null where it can read it. */
export function lacking({ kind, judge }, record) {
  if (!Object.hasOwn(KINDS, kind) || (!trains(kind) && judge)) return null; // a policy needs only prompts
  if (!KINDS[kind].reads.includes(record.kind)) return KINDS[kind].reads.join(" or ");
  return (record.job_kinds?.includes(kind) ?? true) ? null : "good replies";
}
