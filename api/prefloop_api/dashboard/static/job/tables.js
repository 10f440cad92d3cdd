// A table that the trainer saved: as prompts with their replies where it holds those, and otherwise as it stands.

import { h } from "../dom.js";
import { counted, metric, number, words } from "../format.js";
import { quoted, table } from "../parts/basics.js";
import { judgedRow, score, side } from "../parts/judged-row.js";
import { sampleText } from "./texts.js";

const promptOf = (row) => h(".prompt", sampleText(row.prompt));
const sample = (title, text, scores, said) => side(h("span.stat-label", title), scores, sampleText(text), said);

/** What the rewards said of one reply, such as an LLM judge's reason. `label` names those of its columns, by theirs. */
function notes(row, label) {
  const said = Object.entries(row).filter(([name, value]) => name.includes("/") && value != null && label(name));
  const text = (value) => (typeof value === "number" ? number(value) : value);
  return said.map(([name, value]) => h("p.hint.note", `${label(name)}: ${text(value)}`));
}

function beforeAndAfter(row) {
  const roles = ["reward", "judge"].filter((role) => `${role}_after` in row);
  const gain = (role) => Math.round(1000 * ((row[`${role}_after`] ?? NaN) - (row[`${role}_before`] ?? NaN)));
  const half = (when) => {
    const scores = roles.map((role) => score(role, row[`${role}_${when}`], when === "after" ? gain(role) : 0));
    const said = notes(row, (name) => name.endsWith(`_${when}`) && name.slice(0, -when.length - 1));
    return sample(words(when), row[when], scores, said);
  };
  return h("li", promptOf(row), h(".halves", half("before"), half("after")));
}

/** Where a row came from, and whether the model is right, which it is where `gap` is positive. */
function about(row, gap, [good, bad, even] = ["Right", "Wrong", "Tied"]) {
  const [style, verdict] = gap > 0 ? [".good", good] : gap < 0 ? [".bad", bad] : ["", even];
  return [h("span.hint", `${row.source ?? "source"} row ${row.source_row}`), h(`span.tag${style}`, verdict)];
}

function againstBaseline(row) {
  const half = (title, own) => {
    const said = notes(row, (name) => name.startsWith("baseline_") === Boolean(own) && name.slice(own.length));
    return sample(title, row[`${own}reply`], "score" in row && score("judge", row[`${own}score`]), said);
  };
  const said = ["A", "B"].map((place) => {
    const verdict = row[`verdict_as_${place}`];
    return verdict ? h("p.hint.note", `With the model's reply as ${place}: ${verdict}`) : null;
  });
  const verdicts = ["Won", "Lost", row.outcome == null ? "No verdict" : "Tied"];
  const halves = h(".halves", half("Baseline", "baseline_"), half("Model", ""));
  return h("li", h(".spread", about(row, (row.outcome ?? 0.5) - 0.5, verdicts)), promptOf(row), halves, said);
}

function pairOrThumb(row) {
  const label = row.label === "desirable";
  const [names, gap] =
    "rejected" in row ? [["chosen_score", "rejected_score"], row.gap] : [["score"], label ? row.score : -row.score];
  const scores = names.map((name) => [
    `baseline_${name}` in row && score("baseline", row[`baseline_${name}`]),
    score("score", row[name]),
  ]);
  return judgedRow({ ...row, label }, about(row, gap), scores, sampleText);
}

/** One reply, with each reward's own score, their total, and whatever else was measured of it. */
function scoredReply(title, { prompt, reply, advantage, ...row }) {
  const isPart = (name) => /^reward\/[^/]+$/.test(name) && typeof row[name] !== "string";
  const parts = Object.keys(row).filter(isPart);
  const isTheTotal = parts.length === 1 && row[parts[0]] === row.reward;
  const own = isTheTotal ? [] : parts.map((name) => score(name.slice("reward/".length), row[name]));
  const totals = Object.keys(row).filter((name) => !name.includes("/"));
  const tags = [
    own.length > 0 && h("span.parts", own),
    totals.map((name) => score(name.replaceAll("_", " "), row[name])),
    advantage === null && h("span.tag", "left out of the loss"),
    advantage != null && score("advantage", advantage, advantage),
  ];
  return sample(
    title,
    reply,
    tags,
    notes(row, (name) => !isPart(name) && name),
  );
}

function group(rows) {
  const ranked = rows.toSorted((a, b) => (b.advantage ?? -1e9) - (a.advantage ?? -1e9));
  const teaches = rows.some(({ advantage }) => advantage);
  const remark = teaches
    ? "Best first. The policy moves towards those with an advantage above 0."
    : "None has an advantage, so this prompt taught nothing.";
  return h(
    "li.reply-group",
    promptOf(rows[0]),
    h("p.hint", `A group of ${counted(rows.length, "sample")} for this prompt. ${remark}`),
    ranked.map((row, index) => scoredReply(`Reply ${index + 1}`, row)),
  );
}

function exchanges(columns, records) {
  if (columns.includes("baseline_reply")) return records.map(againstBaseline);
  if (columns.includes("after")) return records.map(beforeAndAfter);
  if (columns.includes("rejected") || columns.includes("completion")) return records.map(pairOrThumb);
  if (columns.includes("advantage")) return group(records);
  return columns.includes("reply") && records.map((row) => h("li", promptOf(row), scoredReply("Reply", row)));
}

export function drawTable({ columns, rows }) {
  const records = rows.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
  const items = exchanges(columns, records);
  if (items) return h("ul.exchanges", items);
  const column = (name) =>
    records.some((row) => typeof row[name] === "string")
      ? { title: words(name), style: ".text", cell: (row) => quoted(String(row[name] ?? "")) }
      : { title: words(name), style: ".number", cell: (row) => metric(name, row[name]) };
  return table(columns.map(column), records);
}
