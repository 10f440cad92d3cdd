// Saying what a column of labels or winners means, by picking from the values that it holds.

import { h } from "../dom.js";
import { counted } from "../format.js";
import { select } from "../parts/basics.js";

const listed = (option = "") => option.split(",").map((value) => value.trim());
const isWhole = (text) => /^-?\d+$/.test(text);
export const isSigned = (values) => values?.some(({ text }) => /^[-−]\d/.test(text));

function valuesGroup(title, hint, fields, options, change) {
  const onchange = ({ target }) => change({ unknown_labels: target.checked ? "skip" : "" });
  const skips = h("input", {
    type: "checkbox",
    "data-key": title,
    checked: options.unknown_labels === "skip",
    onchange,
  });
  const others = h("label.check", skips, "Leave out the rows with a blank, or with a value that has no meaning");
  return h("fieldset.verdicts", h("legend", title), h("p.hint", hint), h(".verdict-grid", fields), others);
}

/** `options` are the reading options, and `change` takes those that are to change. */
export function labelValues({ name, values }, records, options, change) {
  const given = { desirable: listed(options.desirable), undesirable: listed(options.undesirable) };
  const hasScale = Object.values(given).flat().some(isWhole); // then 1 and 0 lose their usual meaning
  const usual = ({ text, label }) =>
    label === null || (hasScale && isWhole(text)) ? "" : label ? "desirable" : "undesirable";
  const meaning = (value) =>
    Object.keys(given).find((option) => given[option].includes(value.text)) ||
    usual(value) ||
    (options.unknown_labels === "skip" ? "skip" : "");

  function pick(picked, to) {
    const meant = (option) => [
      ...given[option].filter((text) => text && !values.some((value) => value.text === text)),
      ...values.filter((value) => (value === picked ? to : meaning(value)) === option).map(({ text }) => text),
    ];
    const skips = to === "skip" && { unknown_labels: "skip" };
    change({ desirable: meant("desirable").join(), undesirable: meant("undesirable").join(), ...skips });
  }

  const field = (value) => {
    const onchange = ({ target }) => pick(value, target.value);
    const choices = [
      !meaning(value) && ["", "Choose…"],
      ["desirable", "Up"],
      ["undesirable", "Down"],
      (value.label === null || isWhole(value.text)) && ["skip", "Leave out"], // a word such as "yes" is always read
    ];
    const attributes = { "aria-label": `Label ${value.text}`, "data-key": `label ${value.text}`, onchange };
    return h(
      "label.field",
      h("span", h("code", value.text), h("span.hint", ` in ${counted(value.count, "row")}`)),
      select({ ...attributes, value: meaning(value) }, choices.filter(Boolean)),
    );
  };
  const hint = `The values of '${name}' in the first ${counted(records, "row")}.`;
  return valuesGroup("Which labels are up, and which down?", hint, values.map(field), options, change);
}

/** `columns` are those of all raters. */
export function winnerValues(columns, options, change) {
  const values = columns.flatMap((column) => column.values ?? []);
  const [first = "", second = "", ...ties] = listed(options.winner_values);
  const signs = isSigned(values) ? ["negative", "positive"] : [];
  const texts = [...new Set([...signs, ...values.map(({ text }) => text), first, second, ties.join()])].filter(Boolean);
  const picks = [first, second, ties.join()];

  const field = (title, place) => {
    const onchange = ({ target }) => {
      const next = picks.with(place, target.value);
      // The server passes over blanks, and would take a tie's value for a reply's.
      change({ winner_values: (next[0] && next[1] ? next : next.slice(0, 2)).join().replace(/,+$/, "") });
    };
    const disabled = place === 2 && !(first && second);
    const choices = texts.map((text) => [text, signs.includes(text) ? `Any ${text} number` : text]);
    const attributes = { "data-key": `winner ${place}`, "aria-label": title, value: picks[place], disabled, onchange };
    return h("label.field", h("span", title), select(attributes, [["", "Detect"], ...choices]));
  };
  const hint = "Values such as a, b, left, right and tie need no picking.";
  return valuesGroup(
    "Which value says what?",
    hint,
    ["The first reply won", "The second reply won", "A tie"].map(field),
    options,
    change,
  );
}
