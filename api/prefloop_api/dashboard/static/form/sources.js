// Choosing a draft's data: one source, a mix to train on, or several named sets to evaluate on.

import { fill, h } from "../dom.js";
import { counted, percent } from "../format.js";
import { datasetLink, feedbackLink } from "../links.js";
import { datasetOption, holdings } from "../parts/dataset-label.js";
import { control } from "./controls.js";
import { isFeedback, isHub, isMix, isNamed, recordOf, repeatOf, withNamedSet, withRepeat } from "./data.js";
import { valueAt } from "./draft.js";
import { fieldGrid, formButton, listButtons, members, specField } from "./fields.js";

const SET_NAME = /^[A-Za-z][\w-]*$/;

function optionFor(source) {
  if (isFeedback(source)) return `feedback:${source.feedback}`;
  if (isHub(source)) return "hub";
  const id = source?.dataset ?? source ?? "";
  return typeof id === "string" ? id : JSON.stringify(id);
}

function sourceOptions({ datasets, collections }, source, blank) {
  const option = (value, label) => h("option", { value }, label);
  const optgroup = (label, options) => options.length > 0 && h("optgroup", { label }, options);
  const value = optionFor(source);
  const isMissing = value && !isHub(source) && !recordOf(source, { datasets, collections });
  return [
    option("", blank),
    isMissing && option(value, `${value} (deleted, or never here)`),
    optgroup(
      "Uploaded",
      datasets.map((each) => option(each.id, datasetOption(each, datasets))),
    ),
    optgroup(
      "Feedback",
      collections.map((each) => option(`feedback:${each.name}`, `${each.name} · ${holdings(each)}`)),
    ),
    optgroup("Hugging Face Hub", [option("hub", "A hub data set…")]),
  ];
}

/** The list to pick from and, for hub data, its fields. `empty` is what stands in the draft while nothing is picked. */
function source(form, field, { label, blank = "Choose…", empty, description }) {
  const value = valueAt(form.draft, field);
  const picked = (option) => {
    if (option === "hub") return form.kept.get(`hub ${field}`) ?? { hub: "" };
    return option.startsWith("feedback:") ? { feedback: option.slice("feedback:".length) } : option || empty;
  };
  const onchange = ({ target }) => {
    if (isHub(value)) form.kept.set(`hub ${field}`, value);
    form.choose(field, (old) => (target.value ? withRepeat(picked(target.value), repeatOf(old)) : empty));
  };
  const attributes = { id: `field-${field}`, value: optionFor(value), "aria-describedby": `about-${field}`, onchange };
  const list = h("select", attributes, sourceOptions(form.known, value, blank));
  const hub = members(form, field, form.root.$defs.HubDataset).map((member) =>
    member.name === "hub" ? { ...member, schema: { ...member.schema, saysWhatItIs: true } } : member,
  );
  return { list: specField(field, label, list, description), more: isHub(value) && fieldGrid(form, field, hub) };
}

function pageOf(source, known) {
  const record = recordOf(source, known);
  return record && h("a", { href: record.id ? datasetLink(record.id) : feedbackLink(record.name) }, "See its rows");
}

/** How much of an epoch each source is. Hub data is not counted until the job starts. */
function share(form, field, index) {
  const element = h("span.hint");
  form.watch(() => {
    const sizes = valueAt(form.draft, field).map((each) => recordOf(each, form.known)?.rows * (repeatOf(each) ?? 1));
    const part = sizes[index] / sizes.reduce((sum, size) => sum + size);
    fill(
      element,
      sizes[index] > 0 && [`${counted(sizes[index], "row")} an epoch`, part > 0 && `, ${percent(part)} of the mix`],
    );
  });
  return element;
}

function mix(form, field) {
  const { remover, putBack } = listButtons(form, field, "source");
  const schema = form.root.$defs.MixedDataset.properties.repeat;
  const item = (value, index) => {
    const at = `${field}.${index}`;
    const { list, more } = source(form, at, { label: `Source ${index + 1}`, empty: "" });
    const onChange = (repeat) => form.change(at, (old) => withRepeat(old, repeat));
    const times = control(`${at}.repeat`, schema, repeatOf(value), null, onChange);
    const repeat = specField(`${at}.repeat`, "repeat", times);
    const foot = h(".actions", remover(index), pageOf(value, form.known), share(form, field, index));
    return h(".group.nested", h(".source-head", list, repeat), more, foot);
  };
  const sources = valueAt(form.draft, field);
  const add = formButton("add source", "Add a source", () => form.splice(field, Infinity, 0, ""));
  const unmix = () => form.restructure("data.train", (old) => withRepeat(old.mix[0] || undefined));
  return h(
    ".group",
    { "data-field": field },
    h("p.hint", "The sources are shuffled together. To give one more weight, repeat it."),
    sources.map(item),
    h(".actions", add, putBack, sources.length < 2 && formButton("unmix", "Use no mix", unmix)),
  );
}

function namedSets(form, field) {
  const sets = valueAt(form.draft, field);
  const rewrite = (change) => form.restructure(field, (old) => Object.fromEntries(change(Object.entries(old))));
  const item = ([name, value], index) => {
    const onchange = ({ target }) => {
      const isFree = SET_NAME.test(target.value) && !["hub", "split", ...Object.keys(sets)].includes(target.value);
      target.setCustomValidity(isFree ? "" : "Use a name of its own: a letter, then letters, digits or dashes.");
      if (target.reportValidity()) rewrite((all) => all.map(([key, set]) => [key === name ? target.value : key, set]));
    };
    const onclick = () => {
      form.kept.set(`removed ${field}`, [index, [name, value]]);
      rewrite((all) => all.filter(([key]) => key !== name));
    };
    const { list, more } = source(form, `${field}.${name}`, { label: `Evaluation set ${index + 1}`, empty: "" });
    const naming = specField(
      `${field}-name-${index}`,
      "Its name",
      h("input", { id: `set-${index}`, value: name, onchange }),
    );
    const remove = formButton(`remove set ${index}`, "Remove", onclick, `Remove the set ${name}`);
    return h(".group.nested", h(".source-head", list, naming), more, h(".actions", remove, pageOf(value, form.known)));
  };
  const [place, removed] = form.kept.get(`removed ${field}`) ?? [];
  const putBack = () => rewrite((all) => all.toSpliced(place, 0, removed));
  const unname = () => form.restructure(field, (old) => Object.values(old)[0] || undefined);
  const add = () => form.restructure(field, (old) => withNamedSet(old, ""));
  // The form reaches a field by its dotted path.
  if (Object.keys(sets).some((name) => name.includes(".")))
    return h(
      "p.hint",
      { "data-field": field },
      "An evaluation set has a dot in its name, so edit the sets in the YAML.",
    );
  return h(
    ".group",
    { "data-field": field },
    h("p.hint", "Each evaluation set is reported on its own. In training, the first decides which checkpoint is best."),
    Object.entries(sets).map(item),
    h(
      ".actions",
      formButton("add set", "Add an evaluation set", add),
      removed && !(removed[0] in sets) && formButton("put set back", "Put the set back", putBack),
      Object.keys(sets).length < 2 && formButton("unname", "Use no names", unname),
    ),
  );
}

/** `data.train` or `data.eval`. `words` has the `label` of its list, and may have `blank` and `description`. */
export function sourcesField(form, field, words) {
  const data = valueAt(form.draft, field);
  if (isMix(data)) return h("div", { "data-field": field }, mix(form, `${field}.mix`));
  if (isNamed(field, data)) return namedSets(form, field);
  const { list, more } = source(form, field, words);
  const [key, label, several] =
    field === "data.train"
      ? ["add source", "Mix in another source", (old) => ({ mix: [old, ""] })]
      : ["add set", "Add an evaluation set", (old) => withNamedSet({ eval: old }, "")];
  const add = formButton(key, label, () => form.restructure(field, several));
  return h(".group", list, more, Boolean(data) && h(".actions", add, pageOf(data, form.known)));
}
