// A file's first rows, with a list above each column from which to pick its part.

import { fill, h } from "../dom.js";
import { counted, words } from "../format.js";
import { quoted } from "../parts/basics.js";
import { isSigned } from "./verdicts.js";

const FEW_NESTED = 12;

/** Picks are pairs of a part and a column. Only `winner` may have several columns, one for each rater. */
function withPick(picks, name, parts) {
  const others = picks.filter(([part, column]) => column !== name && (part === "winner" || !parts.includes(part)));
  return [...others, ...parts.map((part) => [part, name])];
}

export const columnsOf = (picks, wanted) => picks.filter(([part]) => part === wanted).map(([, column]) => column);

/**
 * The option `columns` that reads a file just as `picks` show it. A part of the question that was never on show is left
 * to be detected, since it may first appear further down. The first group holds those.
 */
export function columnsOption(picks, groups, detected) {
  const [question, ...verdicts] = Object.values(groups).map(Object.keys);
  const isSettled = (part) => part in detected || columnsOf(picks, part).length > 0;
  const parts = [...question.filter(isSettled), ...verdicts.flat()];
  return JSON.stringify(Object.fromEntries(parts.map((part) => [part, columnsOf(picks, part).join("+")])));
}

function partOptions(groups, column) {
  const option = (value) => h("option", { value }, value.replace("+", " and "));
  const group = ([label, parts]) => {
    const both = "winner" in parts && isSigned(column.values) && option("winner+margin");
    return h("optgroup", { label }, Object.keys(parts).map(option), both);
  };
  return [h("option", { value: "" }, "No part"), Object.entries(groups).map(group)];
}

/** `onPick` hears of all picks after each change. */
export function columnTable(preview, groups, picks, onPick) {
  const meanings = Object.assign({}, ...Object.values(groups));
  const heads = preview.columns.map((column) => {
    const onchange = ({ target }) => {
      picks = withPick(picks, column.name, target.value.split("+").filter(Boolean));
      showPicks();
      onPick(picks);
    };
    const list = h("select", { "aria-label": `Part of ${column.name}`, onchange }, partOptions(groups, column));
    const hint = h("p.hint");
    return { column, list, hint, cell: h("th", { scope: "col" }, h("p.column-name", column.name), list, hint) };
  });
  const partsOf = ({ name }) => picks.filter(([, column]) => column === name).map(([part]) => part);
  const nested = preview.columns.filter((column) => column.is_nested && !partsOf(column).length).length;
  const frame = h(".table-frame.columns", { tabindex: 0, role: "group", "aria-label": "The file's first rows" });
  const showsNested = h("input", { type: "checkbox", checked: !picks.length && nested <= FEW_NESTED, onchange: draw });

  function showPicks() {
    for (const { column, list, hint, cell } of heads) {
      const parts = partsOf(column).toSorted((a, b) => (b === "winner") - (a === "winner"));
      list.value = parts.join("+");
      if (list.selectedIndex < 0) list.value = parts[0];
      fill(hint, meanings[parts[0]]);
      cell.classList.toggle("picked", parts.length > 0);
    }
  }

  function draw() {
    const shown = heads.filter(({ column }) => showsNested.checked || !column.is_nested || partsOf(column).length);
    const row = (line, place) =>
      h(
        "tr",
        h("td.hint", line),
        shown.map(({ column }) => h("td.text", quoted(column.cells[place]))),
      );
    const head = [h("th", { scope: "col" }, words(preview.origin.position)), shown.map(({ cell }) => cell)];
    fill(frame, h("table", h("thead", h("tr", head)), h("tbody", preview.lines.map(row))));
  }

  showPicks();
  draw();
  const { count, lines } = preview.unreadable;
  const first = `The first is ${preview.origin.position} ${lines[0]}.`;
  return [
    frame,
    count > 0 && h("p.hint", `Not shown: ${counted(count, "row")} that cannot be split into columns. ${first}`),
    nested > 0 && h("label.check", showsNested, "Show the fields inside these columns"),
    preview.columns_left_out > 0 && h("p.hint", `${counted(preview.columns_left_out, "more column")} cannot be shown.`),
  ];
}
