// One pair or thumb, with its replies side by side.

import { h } from "../dom.js";
import { number } from "../format.js";
import { toolList, turns } from "./dataset-rows.js";

function sidesOf({ chosen, rejected, completion, label }) {
  if (completion != null) return [[label ? "Thumbs up" : "Thumbs down", label, completion]];
  return [
    ["Chosen", true, chosen],
    ["Rejected", false, rejected],
  ];
}

/** `about` stands above it, and `scores` has one for each reply. */
export function judgedRow(row, about, scores) {
  const side = ([title, isGood, text], index) => {
    const score = scores && h("span.hint", "Score ", h("b", number(scores[index])));
    return h(".side", h(".spread", h(`span.tag.${isGood ? "good" : "bad"}`, title), score), turns(text));
  };
  const sides = sidesOf(row).map(side);
  const meta = Object.keys(row.meta ?? {}).length > 0 && h("p.quoted.hint.mono", JSON.stringify(row.meta));
  return h(
    "li.judged",
    h(".spread", about),
    h(".prompt", turns(row.prompt)),
    row.tools && toolList(row.tools),
    sides.length > 1 ? h(".halves", sides) : sides,
    meta,
  );
}
