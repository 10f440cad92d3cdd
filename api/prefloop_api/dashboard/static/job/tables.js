// A table that the trainer saved: two replies side by side where it holds two, and otherwise as it stands.

import { h } from "../dom.js";
import { metric, number, words } from "../format.js";
import { quoted, table } from "../parts/basics.js";

function side(title, text, scores, ...more) {
  return h(".side", h(".spread", h("span.stat-label", title), h(".scores", scores)), quoted(text), ...more);
}

function score(label, value, gain = 0) {
  const [style, arrow] = gain > 0 ? [".good", " ↑"] : gain < 0 ? [".bad", " ↓"] : ["", ""];
  return h(`span.tag${style}`, `${label} ${number(value)}${arrow}`);
}

/** What the rewards said of one side's reply, such as an LLM judge's reason. */
function notes(row, when) {
  const names = Object.keys(row).filter((name) => name.includes("/") && name.endsWith(`_${when}`) && row[name] != null);
  return names.map((name) => h("p.hint", `${name.slice(0, -when.length - 1)}: ${row[name]}`));
}

function beforeAndAfter(row) {
  const roles = ["reward", "judge"].filter((role) => `${role}_after` in row);
  const gain = (role) => Math.round(1000 * ((row[`${role}_after`] ?? NaN) - (row[`${role}_before`] ?? NaN)));
  const half = (when) => {
    const scores = roles.map((role) => score(role, row[`${role}_${when}`], when === "after" ? gain(role) : 0));
    return side(words(when), row[when], scores, notes(row, when));
  };
  return h("li", h(".prompt", quoted(row.prompt)), h(".halves", half("before"), half("after")));
}

/** A row's prompt, where it came from, and whether the model is right, which it is where `gap` is positive. */
function judged(row, gap, [good, bad, even] = ["Right", "Wrong", "Tied"]) {
  const [style, verdict] = gap > 0 ? [".good", good] : gap < 0 ? [".bad", bad] : ["", even];
  const place = `${row.source ?? "source"} row ${row.source_row}`;
  return h(".spread.prompt", quoted(row.prompt), h(".scores", h("span.hint", place), h(`span.tag${style}`, verdict)));
}

function scores(row, name) {
  const theirs = `baseline_${name}`;
  return [theirs in row && score("baseline", row[theirs]), score("score", row[name])];
}

function againstBaseline(row) {
  const half = (title, own) =>
    side(title, row[`${own}reply`], "score" in row && score("judge", row[`${own}score`]));
  const said = ["A", "B"].map((place) => {
    const verdict = row[`verdict_as_${place}`];
    return verdict ? h("p.hint", `With the model's reply as ${place}: ${verdict}`) : null;
  });
  const verdict = judged(row, (row.outcome ?? 0.5) - 0.5, ["Won", "Lost", row.outcome == null ? "No verdict" : "Tied"]);
  return h("li", verdict, h(".halves", half("Baseline", "baseline_"), half("Model", "")), said);
}

function chosenAndRejected(row) {
  const sides = ["chosen", "rejected"].map((part) => side(words(part), row[part], scores(row, `${part}_score`)));
  return h("li", judged(row, row.gap), h(".halves", sides));
}

function labelled(row) {
  const reply = side(words(row.label), row.completion, scores(row, "score"));
  return h("li", judged(row, row.label === "desirable" ? row.score : -row.score), reply);
}

export function drawTable({ columns, rows }) {
  const records = rows.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
  if (columns.includes("baseline_reply")) return h("ul.exchanges", records.map(againstBaseline));
  if (columns.includes("after")) return h("ul.exchanges", records.map(beforeAndAfter));
  if (columns.includes("rejected")) return h("ul.exchanges", records.map(chosenAndRejected));
  if (columns.includes("probability")) return h("ul.exchanges", records.map(labelled));
  const column = (name) =>
    records.some((row) => typeof row[name] === "string")
      ? { title: words(name), style: ".text", cell: (row) => quoted(String(row[name] ?? "")) }
      : { title: words(name), style: ".number", cell: (row) => metric(name, row[name]) };
  if (!columns.includes("advantage")) return table(columns.map(column), records);
  const replies = table(columns.filter((name) => name !== "prompt").map(column), records);
  return h(".stack", h(".prompt", quoted(records[0].prompt)), replies); // a group has one prompt
}
