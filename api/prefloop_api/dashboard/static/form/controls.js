// The control for one field of a spec, chosen by its JSON Schema.

import { h } from "../dom.js";
import { select } from "../parts/basics.js";

const LONG_FIELDS = /^(model\.template|generation\.system_prompt)$|\.(rubric|schema|python\.source)$/;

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
  return value == null || /Default|Left out|by default/.test(description) ? "" : asText(value);
}

function choice(attributes, values, schema, onChange) {
  const blank = schema.isRequired ? "Choose…" : defaultText(schema) ? `Default (${defaultText(schema)})` : "Default";
  const texts = new Set([...values.map(asText), attributes.value].filter(Boolean));
  const onchange = ({ target }) => onChange(values.find((value) => asText(value) === target.value));
  return select({ ...attributes, onchange }, [["", blank], ...Array.from(texts, (text) => [text, text])]);
}

/** The form may be drawn anew while a field is being typed in, and `0.000` must not then become `0`. */
function textFor(id, schema, value) {
  const { id: focused, value: typed } = document.activeElement ?? {};
  return focused === id && asText(parse(typed, schema)) === asText(value) ? typed : asText(value);
}

/** `list` is the id of a list of suggestions. */
export function control(field, schema, value, list, onChange) {
  const attributes = { id: `field-${field}`, value: asText(value), "aria-describedby": `about-${field}` };
  const values = schema.type === "boolean" ? [true, false] : schema.enum;
  if (values) return choice(attributes, values, schema, onChange);
  return h(LONG_FIELDS.test(field) ? "textarea" : "input", {
    ...attributes,
    value: textFor(attributes.id, schema, value),
    placeholder: defaultText(schema),
    list,
    spellcheck: "false",
    autocomplete: "off",
    oninput: ({ target }) => onChange(parse(target.value, schema)),
  });
}
