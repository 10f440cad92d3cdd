// A table that the trainer saved: two replies side by side where it holds two, and otherwise as it stands.

import { h } from "../dom.js";
import { metric, number, words } from "../format.js";
import { quoted, table } from "../parts/basics.js";

function side(title, text, scores) {
  return h(".side", h(".spread", h("span.stat-label", title), h(".scores", scores)), quoted(text));
}

function score(label, value, gain = 0) {
  const [style, arrow] = gain > 0 ? [".good", " ↑"] : gain < 0 ? [".bad", " ↓"] : ["", ""];
  return h(`span.tag${style}`, `${label} ${number(value)}${arrow}`);
}

function beforeAndAfter(row) {
  const roles = ["reward", "judge"].filter((role) => `${role}_after` in row);
  const gain = (role) => Math.round(1000 * (row[`${role}_after`] - row[`${role}_before`]));
  const before = side(
    "Before",
    row.before,
    roles.map((role) => score(role, row[`${role}_before`])),
  );
  const after = side(
    "After",
    row.after,
    roles.map((role) => score(role, row[`${role}_after`], gain(role))),
  );
  return h("li", h(".prompt", quoted(row.prompt)), h(".halves", before, after));
}

/** A row's prompt, where it came from, and whether the model is right, which it is where `gap` is positive. */
function judged(row, gap) {
  const [style, verdict] = gap > 0 ? [".good", "Right"] : gap < 0 ? [".bad", "Wrong"] : ["", "Tied"];
  const place = `${row.source ?? "source"} row ${row.source_row}`;
  return h(".spread.prompt", quoted(row.prompt), h(".scores", h("span.hint", place), h(`span.tag${style}`, verdict)));
}

function chosenAndRejected(row) {
  const sides = ["chosen", "rejected"].map((part) =>
    side(words(part), row[part], score("score", row[`${part}_score`])),
  );
  return h("li", judged(row, row.gap), h(".halves", sides));
}

function labelled(row) {
  const reply = side(words(row.label), row.completion, score("score", row.score));
  return h("li", judged(row, row.label === "desirable" ? row.score : -row.score), reply);
}

export function drawTable({ columns, rows }) {
  const records = rows.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
  if (columns.includes("after")) return h("ul.exchanges", records.map(beforeAndAfter));
  if (columns.includes("rejected")) return h("ul.exchanges", records.map(chosenAndRejected));
  if (columns.includes("probability")) return h("ul.exchanges", records.map(labelled));
  const column = (name) =>
    typeof records[0]?.[name] === "string"
      ? { title: words(name), style: ".text", cell: (row) => quoted(row[name]) }
      : { title: words(name), style: ".number", cell: (row) => metric(name, row[name]) };
  return table(columns.map(column), records);
}
