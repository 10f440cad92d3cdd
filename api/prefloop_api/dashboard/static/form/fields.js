// Fields and groups of fields, built from the server's JSON Schema. Each takes the `form` that editor.js describes.

import { h, sentence } from "../dom.js";
import { isMapping } from "../yaml.js";
import { control } from "./controls.js";
import { valueAt } from "./draft.js";
import { suggestionsFor } from "./suggestions.js";

// Shown at once, with all that is required or already set. The rest wait behind "More options".
const PROMINENT = [
  /^(name|baseline|model\.lora|promote\.when|train\.(max_steps|learning_rate))$/,
  /^(sft\.train_on|dpo\.(beta|loss)|kto\.beta|grpo\.(group_size|kl_coef)|ppo\.kl_coef)$/,
  /^(judge\.label|rewards\.\d+\.weight|(judge|rewards\.\d+)\.(schema|options)|data\..*\.split)$/,
];

/** A property's schema with its reference followed, and `T or null` as T. A form cannot name a local file. */
export function resolve(schema, root) {
  const branches = schema.anyOf?.filter((branch) => branch.type !== "null" && !branch["x-client-only"]);
  const inner = branches?.length === 1 ? branches[0] : schema;
  const target = inner.$ref ? root.$defs[inner.$ref.split("/").at(-1)] : inner;
  return { ...target, ...schema, isOptional: Boolean(branches) };
}

export function members(form, parent, schema) {
  return Object.entries(schema.properties).map(([name, child]) => ({
    name,
    field: parent ? `${parent}.${name}` : name,
    schema: { ...resolve(child, form.root), isRequired: (schema.required ?? []).includes(name) },
  }));
}

export function specField(field, label, input, description) {
  return h(
    ".field",
    { "data-field": field },
    h("label.field-name", { for: input.id }, label),
    input,
    h("div", { id: `about-${field}` }, description && h("p.hint", sentence(description))),
  );
}

/** A field that `saysWhatItIs` stays in the draft while it is empty, or its group would turn into another kind. */
function leaf(form, field, schema) {
  const onChange = (value) => form.change(field, value ?? (schema.saysWhatItIs ? "" : value));
  const input = control(field, schema, valueAt(form.draft, field), suggestionsFor(field, form.draft.kind), onChange);
  return specField(field, field.split(".").at(-1), input, schema.description);
}

export function disclosure(form, selector, key, summary, ...children) {
  const details = h(selector, { open: form.opened.has(key) }, h("summary", { "data-key": key }, summary), children);
  details.addEventListener("toggle", () => form.opened[details.open ? "add" : "delete"](key));
  return details;
}

export function fieldGrid(form, parent, all) {
  const isProminent = ({ field, schema }) =>
    schema.isRequired || PROMINENT.some((fields) => fields.test(field)) || valueAt(form.draft, field) !== undefined;
  const grid = (some) =>
    h(
      ".field-grid",
      some.map(({ field, schema }) => (schema.properties ? group : leaf)(form, field, schema)),
    );
  const first = all.filter(isProminent).sort((a, b) => b.schema.isRequired - a.schema.isRequired);
  const rest = all.filter((member) => !isProminent(member));
  if (!first.length) return grid(rest);
  return [grid(first), rest.length > 0 && disclosure(form, "details", `more ${parent}`, "More options", grid(rest))];
}

const allFields = (form, field, schema) => fieldGrid(form, field, members(form, field, schema));

/** A mapping of fields. One that may be null has a switch, and gets its fields back when it is switched on again. */
export function group(form, field, schema, draw = allFields) {
  const isOn = !schema.isOptional || isMapping(valueAt(form.draft, field));
  const onchange = () =>
    form.restructure(field, (old) => {
      if (isMapping(old)) form.kept.set(field, old);
      return isOn ? undefined : (form.kept.get(field) ?? {});
    });
  const toggle = h("input", { type: "checkbox", id: `field-${field}`, checked: isOn, onchange });
  const name = h("span.field-name", field.split(".").at(-1));
  return h(
    `.group${field.includes(".") ? ".nested" : ""}`,
    { "data-field": field },
    schema.isOptional && h("label.check", toggle, name, h("span.hint", sentence(schema.description))),
    isOn && draw(form, field, schema),
  );
}

export const formButton = (key, label, onclick, name) =>
  h("button", { type: "button", "data-key": key, "aria-label": name, onclick }, label);

/** The buttons of the list at `field`: `remover(index)` for each item, and `putBack` for the last one removed. */
export function listButtons(form, field, noun) {
  const key = `removed ${field}`;
  const removed = form.kept.get(key) ?? [];
  // The two share a key, so that the keyboard's focus goes from the one to the other.
  const remover = (index) => {
    const onclick = () => {
      form.kept.set(key, [...removed, [index, valueAt(form.draft, `${field}.${index}`)]]);
      form.splice(field, index, 1);
    };
    return formButton(`${key} ${index} ${removed.length + 1}`, "Remove", onclick, `Remove ${noun} ${index + 1}`);
  };
  const [index, item] = removed.at(-1) ?? [];
  const undo = () => {
    form.kept.set(key, removed.slice(0, -1));
    form.splice(field, index, 0, item);
  };
  const putBack = removed.length > 0 && formButton(`${key} ${index} ${removed.length}`, `Put the ${noun} back`, undo);
  return { remover, putBack };
}
