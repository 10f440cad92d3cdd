// A reward or a judge: its kind, and then only that kind's fields.

import { h } from "../dom.js";
import { notice, select } from "../parts/basics.js";
import { isMapping } from "../yaml.js";
import { valueAt } from "./draft.js";
import { fieldGrid, formButton, group, listButtons, members, resolve, specField } from "./fields.js";

// For each reward, what had been typed for its other kinds.
const typedBefore = new WeakMap();

/** An outside scorer may also have a `model`, and an LLM judge a `url`. */
function kindOf(reward, kinds) {
  if (Object.hasOwn(kinds, reward.rule)) return reward.rule;
  const named = Object.keys(kinds).filter((kind) => reward[kind] != null && kinds[kind].named_by === kind);
  return named.find((kind) => kind !== "model" && kind !== "url") ?? (named.includes("url") ? "url" : "model");
}

function asKind(reward, kind, { kinds, trl }) {
  const isShared = ([name]) => Object.values(kinds).every(({ fields }) => fields.includes(name));
  const entries = Object.entries(reward);
  const typed = { ...typedBefore.get(reward), [kindOf(reward, kinds)]: entries.filter((entry) => !isShared(entry)) };
  const { named_by: namedBy } = kinds[kind];
  const start = [[namedBy, { rule: kind, python: {}, trl: trl[0] }[namedBy] ?? ""]];
  const next = Object.fromEntries([...(typed[kind] ?? start), ...entries.filter(isShared)]);
  typedBefore.set(next, typed);
  return next;
}

export function rewardFields(form, field, schema) {
  const { kinds, trl } = form.known.rewards;
  const asReward = (value) => (isMapping(value) ? value : {});
  const reward = asReward(valueAt(form.draft, field));
  const name = kindOf(reward, kinds);
  const { fields, needs, named_by: namedBy, forbidden } = kinds[name];
  const onchange = ({ target }) =>
    form.restructure(field, (old) => asKind(asReward(old), target.value, form.known.rewards));
  const options = Object.entries(kinds).map(([value, { title }]) => [value, title]);
  // One of another kind that the YAML holds is shown too, so that it can be emptied.
  const isShown = (member) => fields.includes(member.name) || (member.name in reward && reward[member.name] !== name);
  const adapted = (member) => {
    const naming = member.name === namedBy && { saysWhatItIs: true, isOptional: false };
    const isRequired = needs.includes(member.name);
    return {
      ...member,
      schema: { ...member.schema, isRequired, ...naming, ...(member.name === "trl" && { enum: trl }) },
    };
  };
  const kind = select({ id: `kind-${field}`, value: name, onchange }, options);
  return [
    h(".field-grid", specField(`${field}.kind`, field === "judge" ? "Kind of judge" : "Kind of reward", kind)),
    forbidden && notice("warning", `${forbidden} Its operator can change that.`),
    fieldGrid(form, field, members(form, field, schema).filter(isShown).map(adapted)),
  ];
}

export function rewardList(form, field, schema) {
  const rewards = valueAt(form.draft, field);
  const { remover, putBack } = listButtons(form, field, "reward");
  const item = (_, index) => {
    const fields = group(form, `${field}.${index}`, resolve(schema.items, form.root), rewardFields);
    fields.append(h(".actions", remover(index)));
    return fields;
  };
  const add = formButton(`add ${field}`, "Add a reward", () => form.splice(field, Infinity, 0, {}));
  return h(".group", { "data-field": field }, Array.isArray(rewards) && rewards.map(item), h(".actions", add, putBack));
}
