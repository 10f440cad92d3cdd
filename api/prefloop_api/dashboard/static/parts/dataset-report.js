// What the intake found in a file, and the rows that it kept.

import { get, path } from "../api.js";
import { fill, h, sentence } from "../dom.js";
import { count, percent, promptText, words } from "../format.js";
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

function rowColumns({ kind, origin }) {
  const text = (part) => ({ title: words(part), style: ".text", cell: (row) => quoted(promptText(row[part])) });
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
