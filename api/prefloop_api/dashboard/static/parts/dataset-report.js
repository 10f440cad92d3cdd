// What the intake found in a file, and the rows that it kept.

import { get, path } from "../api.js";
import { fill, h, sentence } from "../dom.js";
import { count, percent, words } from "../format.js";
import { KINDS } from "../kinds.js";
import { attempt, facts, notice, quoted, stat, table } from "./basics.js";

const LINES_SHOWN = 8;

function places({ count: total, lines }, position) {
  const listed = lines.slice(0, LINES_SHOWN).join(", ");
  return `${position}${total === 1 ? "" : "s"} ${listed}${total > LINES_SHOWN ? ", …" : ""}`;
}

function balance({ longer_wins: longerWins, class_balance: classes }) {
  if (longerWins != null) return stat("Longer reply wins", percent(longerWins));
  return classes && stat("Thumbs up", percent(classes.desirable / (classes.desirable + classes.undesirable)));
}

function contents(rowsWith) {
  const found = Object.entries(rowsWith ?? {}).filter(([, rows]) => rows > 0);
  return found.map(([name, rows]) => `${count(rows)} with ${name.replaceAll("_", " ")}`).join(", ");
}

export function datasetReport(report) {
  const { format, encoding, sheet, position } = report.origin;
  const found = (finding) => finding.count > 0 && `${count(finding.count)} (${places(finding, position)})`;
  const skipped = (each) => [
    `Skipped: ${each.reason.replaceAll("_", " ")}`,
    [found(each), ". ", sentence(each.detail)],
  ];
  return h(
    ".stack",
    h(
      ".stats.inset",
      stat(words(report.kind), count(report.rows)),
      stat("Distinct prompts", count(report.prompts)),
      stat("Skipped", count(report.skipped)),
      balance(report),
    ),
    report.notes.map((note) => notice("info", note)),
    facts([
      ["Job kinds", report.job_kinds.map((kind) => KINDS[kind]?.title ?? kind).join(", ")],
      ["Of the rows", contents(report.rows_with)],
      ["Read as", [report.shape, format, encoding, sheet].filter(Boolean).join(" · ")],
      [
        "Columns",
        Object.entries(report.columns)
          .map(([part, name]) => (part === name ? part : `${part} ← ${name}`))
          .join(", "),
      ],
      ["Other columns", report.extra_columns.join(", ")],
      ["Duplicates", found(report.duplicates)],
      ["Contradictions", found(report.contradictory)],
      ...report.skipped_by_reason.map(skipped),
    ]),
  );
}

function messageText({ role, content, reasoning_content: reasoning, tool_calls: calls = [] }) {
  const called = calls.map((call) => `<tool_call>${JSON.stringify(call.function)}</tool_call>`);
  return `${role}: ${[reasoning && `<think>${reasoning}</think>`, content, ...called].filter(Boolean).join("\n")}`;
}

const turnsText = (turns) => (typeof turns === "string" ? turns : turns.map(messageText).join("\n\n"));

function rowColumns({ kind, origin }) {
  const text = (part) => ({ title: words(part), style: ".text", cell: (row) => quoted(turnsText(row[part])) });
  const label = {
    title: "Label",
    cell: (row) => h(`span.tag.${row.label ? "good" : "bad"}`, row.label ? "Up" : "Down"),
  };
  const parts = { pairs: [text("chosen"), text("rejected")], labels: [text("completion"), label], prompts: [] };
  return [{ title: words(origin.position), style: ".hint", cell: (row) => row.line }, text("prompt"), ...parts[kind]];
}

export async function datasetRows(dataset, limit) {
  const [element, outlet, rows] = [h(".stack"), h("div"), []];
  async function load() {
    const page = await get(path`v1/datasets/${dataset.id}/rows`, { after: rows.length, limit });
    rows.push(...page.data);
    const more = h("button", { type: "button", onclick: () => attempt(more, outlet, load) }, "Show more rows");
    fill(element, table(rowColumns(dataset), rows), outlet, page.has_more && h(".actions", more));
  }
  await load();
  return element;
}
