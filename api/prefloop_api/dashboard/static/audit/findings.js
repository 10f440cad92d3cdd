// What an audit has found in the rows that it has read.

import { withQuery } from "../api.js";
import { h, saveAs } from "../dom.js";
import { count, number, percent, words } from "../format.js";
import { feedbackLink } from "../links.js";
import { card, notice, stat } from "../parts/basics.js";
import { judgedRow, score } from "../parts/judged-row.js";
import { named } from "../parts/names.js";

/** As the command's JSON, whose `rows` are those that were read. */
export function save({ audit, rows }, dataset) {
  const part = audit.rows < rows ? `-first-${audit.rows}-rows` : "";
  const file = new Blob([JSON.stringify(audit, null, 2)], { type: "application/json" });
  saveAs(`audit-${dataset.id}-${audit.model}${part}.json`, file);
}

function finding({ line, row, scores, strength, trained_on: wasTrainedOn }, position, collection) {
  const place = `${words(position)} ${count(line)}`;
  const about = [
    collection ? h("a", { href: withQuery(feedbackLink(collection), { line }) }, place) : h("span.hint", place),
    h(".actions", wasTrainedOn && h("span.tag", "Trained on"), h("strong", `Contradicted by ${number(strength)}`)),
  ];
  const tags = scores.map((each) => score("score", each));
  return judgedRow(row, about, tags);
}

function summary(audit) {
  const scored = audit.rows - audit.unscored.count;
  const isUnseen = !audit.trained_on && !audit.unknown_training.length;
  const share = scored > 0 && `${percent(audit.contradicted / scored)} of those scored`;
  return h(
    ".card.stats",
    stat(`${words(audit.kind)} scored`, count(scored), ["by ", named(audit.model)]),
    stat("Contradicted", count(audit.contradicted), share),
    stat(
      "Trained on",
      count(audit.trained_on),
      isUnseen ? "It saw none of their prompts" : "Rows whose prompt it is known to have seen",
    ),
    audit.threshold != null && stat("Threshold", number(audit.threshold), "A score above it counts as desirable"),
  );
}

/** `collection` is where the rows can be taken back, if they are a snapshot of one. */
export function findingsView({ audit, caveats }, collection) {
  const { findings, contradicted, position, kind } = audit;
  const measure =
    kind === "pairs" ? "the rejected reply's score less the chosen one's" : "the distance from the threshold";
  const listed = findings.length < contradicted ? ` The firmest ${count(findings.length)} are listed.` : "";
  const hint = `By ${measure}.${listed} The model errs too, so read a row before changing it.`;
  const rows = findings.map((each) => finding(each, position, collection));
  return [
    summary(audit),
    caveats.map((text) => notice("warning", text)),
    rows.length > 0 && card("The most doubtful rows first", hint, h("ol.exchanges", rows)),
  ];
}
