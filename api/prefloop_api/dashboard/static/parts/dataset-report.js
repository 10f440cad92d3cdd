// What the intake found in a file, and what it left out.

import { h, sentence } from "../dom.js";
import { count, percent, words } from "../format.js";
import { KINDS } from "../kinds.js";
import { inPickerWords } from "../uploading/words.js";
import { facts, notice, stat } from "./basics.js";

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

/** `remedy` is the control that its notes speak of. */
export function datasetReport(report, remedy) {
  const { format, encoding, sheet, position } = report.origin;
  const found = (finding) => finding.count > 0 && `${count(finding.count)} (${places(finding, position)})`;
  const skipped = (each) => [
    `Skipped: ${each.reason.replaceAll("_", " ")}`,
    [found(each), ". ", sentence(inPickerWords(each.detail))],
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
    report.notes.map((note) => notice(note.startsWith("Warning:") ? "warning" : "info", inPickerWords(note))),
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
    remedy,
  );
}
