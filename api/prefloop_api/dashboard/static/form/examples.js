// Starting a draft: from an example, with what the draft before it had chosen, or as a link asks.

import { get, getIfThere, path } from "../api.js";
import { KINDS, trains } from "../kinds.js";
import { dataField, lacking, recordOf, sourcesOf, withRepeat } from "./data.js";
import { setValue, valueAt } from "./draft.js";

/** Those with an example first, in the order in which one would try them. */
export const kindsInOrder = ({ examples }) => [...new Set([...Object.keys(examples), ...Object.keys(KINDS)])];

/** The most natural use of a dataset or collection, among the kinds that make `makes` if that is given. */
export function kindFor(known, record, makes) {
  const kinds = kindsInOrder(known).filter((kind) => !makes || KINDS[kind].makes === makes);
  const able = kinds.filter((kind) => record && !lacking({ kind }, record));
  return able.find((kind) => KINDS[kind].reads[0] === record.kind) ?? able[0] ?? kinds[0];
}

/** The version that `name`, `name@version` or `name@alias` means now. */
function published({ models }, reference) {
  const means = ({ id, name, aliases }) =>
    [id, name, ...aliases.map((alias) => `${name}@${alias}`)].includes(reference);
  return models.find(means);
}

/** The kind's example, with the person's own data and models wherever they fit. */
function fromExample(known, kind, { data, heldOut, base, reward }) {
  const draft = { kind, ...structuredClone(known.examples[kind] ?? { model: {}, data: {} }) };
  const scorer = reward ?? known.models.find((model) => model.kind === "reward_model")?.id;
  if (data) setValue(draft, dataField(kind), structuredClone(data));
  if (heldOut) setValue(draft, "data.eval", structuredClone(heldOut));
  if (draft.rewards && reward) draft.rewards = [{ model: reward, normalize: true }];
  else if (draft.rewards?.[0].model && scorer) draft.rewards[0].model = scorer;
  if (base) delete draft.data.max_length; // a published model keeps its own
  if (base || (scorer && !trains(kind))) draft.model.base = base ?? scorer;
  if (!trains(kind) && published(known, base)?.kind === "policy") draft.judge = scorer ? { model: scorer } : {};
  return draft;
}

/** The example of another kind. The data comes along, and so does a published base that suits it. */
export function asKind(known, kind, old) {
  const isAlike = trains(kind) === trains(old.kind);
  const [first] = sourcesOf(old);
  const base = valueAt(old, "model.base");
  const made = trains(old.kind) && published(known, base)?.kind;
  return fromExample(known, kind, {
    data: isAlike ? valueAt(old, dataField(old.kind)) : first && withRepeat(first),
    heldOut: trains(old.kind) && valueAt(old, "data.eval"),
    base: made && (made === KINDS[kind].makes || !trains(kind)) ? base : undefined,
  });
}

/** A comparison is made with the held-out data, the judge and the sampling of the model's own job. */
async function comparison(known, base, baseline, data) {
  const job = published(known, base)?.lineage.job_id;
  const spec = job && (await getIfThere(path`dashboard/specs/${job}`));
  const kind = kindsInOrder(known).find((each) => !trains(each));
  const draft = fromExample(known, kind, { base, data: data ?? spec?.data.eval });
  const { engine, devices, ...generation } = spec?.generation ?? {}; // only training samples with another engine
  const sampling = draft.judge && { judge: spec?.judge ?? draft.judge, generation };
  return { ...draft, ...(baseline && { baseline }), ...sampling };
}

/**
 * What the address asks for, as `{draft, isChosen}`, or null where it asks for nothing. The kind of a draft that is not
 * chosen follows its data.
 */
export async function linkedDraft(known, query) {
  const { copy, compare, baseline, base, reward, dataset, feedback } = Object.fromEntries(query);
  const data = feedback ? { feedback } : dataset;
  if (copy) return { draft: await get(path`dashboard/specs/${copy}`), isChosen: true };
  if (compare) return { draft: await comparison(known, compare, baseline, data), isChosen: true };
  if (!(data || base || reward)) return null;
  const takesRewardModel = (kind) => known.examples[kind]?.rewards?.[0].model;
  const kind = reward
    ? kindsInOrder(known).find(takesRewardModel)
    : kindFor(known, recordOf(data, known), published(known, base)?.kind);
  return { draft: fromExample(known, kind, { data, base, reward }), isChosen: Boolean(base || reward) };
}
