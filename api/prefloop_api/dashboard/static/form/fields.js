// A form for every field of a spec, built from the server's JSON Schema.

import { fill, h, sentence } from "../dom.js";
import { words } from "../format.js";
import { KINDS } from "../kinds.js";
import { isMapping } from "../yaml.js";
import { control } from "./controls.js";
import { setValue, valueAt } from "./draft.js";

// Shown at once, with all that is required or already set. The rest wait behind "More options".
const PROMINENT =
  /^(name|model\.lora|data\.eval|judge\.(model|label)|rewards\.\d+\.model|train\.(max_steps|learning_rate))$/;
const FIRST_SECTIONS = ["model", "data", "rewards", "judge", "train", "generation"];
const TITLES = {
  train: "Training",
  reward_model: "Loss",
  wandb: "Weights & Biases",
  push_to_hub: "Hugging Face Hub",
};

/** A property's schema with its reference followed, and `T or null` as T. A form cannot name a local file. */
function resolve(schema, root) {
  const branches = schema.anyOf?.filter((branch) => branch.type !== "null" && !branch["x-client-only"]);
  const inner = branches?.length === 1 ? branches[0] : schema;
  const target = inner.$ref ? root.$defs[inner.$ref.split("/").at(-1)] : inner;
  return { ...target, ...schema, isOptional: Boolean(branches) };
}

function leaf(form, field, schema) {
  const onChange = (value) => form.change(field, value);
  return h(
    ".field",
    { "data-field": field },
    h("label.field-name", { for: `field-${field}` }, field.split(".").at(-1)),
    control(field, schema, valueAt(form.draft, field), form.known, onChange),
    h("div", { id: `about-${field}` }, h("p.hint", sentence(schema.description ?? ""))),
  );
}

function properties(form, parent, schema) {
  return Object.entries(schema.properties).map(([name, child]) => ({
    field: parent ? `${parent}.${name}` : name,
    schema: { ...resolve(child, form.root), isRequired: (schema.required ?? []).includes(name) },
  }));
}

function disclosure(form, selector, key, summary, ...children) {
  const details = h(selector, { open: form.opened.has(key) }, h("summary", { "data-key": key }, summary), children);
  details.addEventListener("toggle", () => form.opened[details.open ? "add" : "delete"](key));
  return details;
}

function fieldGrid(form, parent, members) {
  const isProminent = ({ field, schema }) =>
    schema.isRequired || PROMINENT.test(field) || valueAt(form.draft, field) !== undefined;
  const grid = (some) =>
    h(
      ".field-grid",
      some.map(({ field, schema }) => (schema.properties ? group : leaf)(form, field, schema)),
    );
  const first = members.filter(isProminent).sort((a, b) => b.schema.isRequired - a.schema.isRequired);
  const rest = members.filter((member) => !isProminent(member));
  if (!first.length) return grid(rest);
  return [grid(first), rest.length > 0 && disclosure(form, "details", `more ${parent}`, "More options", grid(rest))];
}

/** A mapping of fields. One that may be null has a switch. */
function group(form, field, schema) {
  const isOn = !schema.isOptional || isMapping(valueAt(form.draft, field));
  const onchange = () => form.restructure(field, isOn ? undefined : {});
  const toggle = h("input", { type: "checkbox", id: `field-${field}`, checked: isOn, onchange });
  return h(
    `.group${field.includes(".") ? ".nested" : ""}`,
    { "data-field": field },
    schema.isOptional &&
      h(
        "label.check",
        toggle,
        h("span.field-name", field.split(".").at(-1)),
        h("span.hint", sentence(schema.description)),
      ),
    isOn && fieldGrid(form, field, properties(form, field, schema)),
  );
}

function groupList(form, field, schema) {
  const items = [valueAt(form.draft, field) ?? []].flat();
  const button = (label, at, value) =>
    h("button", { type: "button", onclick: () => form.restructure(at, value) }, label);
  const item = (_, index) => {
    const fields = group(form, `${field}.${index}`, resolve(schema.items, form.root));
    fields.append(h(".actions", button("Remove", `${field}.${index}`, undefined)));
    return fields;
  };
  return h(
    ".group",
    { "data-field": field },
    items.map(item),
    h(".actions", button("Add another", field, [...items, {}])),
  );
}

const isGroupList = (schema) => Boolean(schema.items?.$ref);

function section(form, { field, schema }) {
  const title = TITLES[field] ?? KINDS[field]?.title ?? words(field);
  const body = (isGroupList(schema) ? groupList : group)(form, field, schema);
  const isOpen = schema.isRequired || field === "train" || valueAt(form.draft, field) !== undefined;
  if (isOpen) return h("section.form-section", h("h3", title), body);
  return disclosure(form, "details.form-section", field, h("h3", title), body);
}

function sections(form) {
  const { mapping } = form.root.discriminator;
  if (!Object.hasOwn(mapping, form.draft.kind)) return h("p.hint", "Choose a kind of job above.");
  const members = properties(form, "", resolve({ $ref: mapping[form.draft.kind] }, form.root)).filter(
    ({ field }) => field !== "kind",
  );
  const isSection = ({ schema }) => schema.properties || isGroupList(schema);
  const first = [...FIRST_SECTIONS, form.draft.kind];
  const rank = ({ field }) => (first.includes(field) ? first.indexOf(field) : first.length);
  return [
    h(
      "section.form-section",
      h(
        ".group",
        fieldGrid(
          form,
          "",
          members.filter((member) => !isSection(member)),
        ),
      ),
    ),
    members
      .filter(isSection)
      .sort((a, b) => rank(a) - rank(b))
      .map((member) => section(form, member)),
    h(
      "datalist",
      { id: "published-models" },
      form.known.models.map(({ id }) => h("option", { value: id })),
    ),
  ];
}

/** An element with `show(draft)`, which edits that draft in place. `known` holds the `datasets` and `models` to offer. */
export function specFields(root, known, onChange) {
  const element = h(".card.spec-fields");
  const form = {
    root,
    known,
    draft: null,
    opened: new Set(),
    change(field, value) {
      setValue(form.draft, field, value);
      onChange(field);
    },
    restructure(field, value) {
      form.change(field, value);
      element.show(form.draft);
    },
  };
  element.show = (draft) => fill(element, sections(Object.assign(form, { draft })));
  return element;
}
