// The control for one field of a spec, chosen by its JSON Schema.

import { h } from "../dom.js";
import { count } from "../format.js";
import { select } from "../parts/basics.js";

const DATASET_FIELDS = ["data.train", "data.eval"];
const MODEL_FIELDS = /^(model\.base|ppo\.critic|(judge|rewards\.\d+)\.(model|llm))$/;
const LONG_FIELDS = /^(model\.template|generation\.system_prompt)$|\.(rubric|python\.source)$/;

const asText = (value) => (value === undefined ? "" : typeof value === "string" ? value : JSON.stringify(value));

/** What cannot be read is passed on as text, and the server then says what is wrong with it. */
function parse(text, schema) {
  if (text === "") return undefined;
  if (schema.type === "string") return text;
  if (text.trim() && Number.isFinite(Number(text))) return Number(text);
  try {
    return JSON.parse(text);
  } catch {
    return schema.type === "array" ? text.split(",").map((item) => parse(item.trim(), schema.items ?? {})) : text;
  }
}

/** Where the description speaks of the default, that depends on other fields, and the schema's own may be wrong. */
function defaultText({ default: value, description = "" }) {
  return value == null || /Default|Left out/.test(description) ? "" : asText(value);
}

function choice(attributes, options, blank, onChange) {
  const isKnown = attributes.value === "" || options.some(([value]) => asText(value) === attributes.value);
  const shown = [["", blank], ...options.map(([value, label]) => [asText(value), label])];
  const onchange = ({ target }) => onChange(options.find(([value]) => asText(value) === target.value)?.[0]);
  return select({ ...attributes, onchange }, isKnown ? shown : [...shown, [attributes.value, attributes.value]]);
}

export function control(field, schema, value, { datasets }, onChange) {
  const attributes = { id: `field-${field}`, value: asText(value), "aria-describedby": `about-${field}` };
  if (DATASET_FIELDS.includes(field) && typeof (value ?? "") === "string") {
    const options = datasets.map(({ id, name, rows, kind }) => [id, `${name} · ${count(rows)} ${kind}`]);
    return choice(
      attributes,
      options,
      schema.isRequired ? "Choose a dataset…" : "A share of the training data",
      onChange,
    );
  }
  const values = schema.type === "boolean" ? [true, false] : schema.enum;
  if (values) {
    const blank = defaultText(schema) ? `Default (${defaultText(schema)})` : "Default";
    return choice(
      attributes,
      values.map((each) => [each, asText(each)]),
      blank,
      onChange,
    );
  }
  return h(LONG_FIELDS.test(field) ? "textarea" : "input", {
    ...attributes,
    placeholder: defaultText(schema),
    list: MODEL_FIELDS.test(field) && "published-models",
    spellcheck: "false",
    autocomplete: "off",
    oninput: ({ target }) => onChange(parse(target.value, schema)),
  });
}
