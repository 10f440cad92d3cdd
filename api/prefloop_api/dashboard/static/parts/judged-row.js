// One pair or thumb, with its replies side by side.

import { h } from "../dom.js";
import { number } from "../format.js";
import { toolList, turns } from "./messages.js";

/** `gain` marks it as better or worse than another. */
export function score(label, value, gain = 0) {
  const [style, arrow] = gain > 0 ? [".good", " ↑"] : gain < 0 ? [".bad", " ↓"] : ["", ""];
  return h(`span.tag${style}`, `${label} ${number(value)}${arrow}`);
}

/** One reply, under its title and its scores. */
export const side = (title, scores, ...body) => h(".side", h(".spread", title, h(".scores", scores)), body);

function sidesOf({ chosen, rejected, completion, label }) {
  if (completion != null) return [[label ? "Thumbs up" : "Thumbs down", label, completion]];
  return [
    ["Chosen", true, chosen],
    ["Rejected", false, rejected],
  ];
}

/** `about` stands above it, `scores` has those of each reply, and `draw` makes an element of a prompt or a reply. */
export function judgedRow(row, about, scores = [], draw = turns) {
  const sides = sidesOf(row).map(([title, isGood, text], index) =>
    side(h(`span.tag.${isGood ? "good" : "bad"}`, title), scores[index], draw(text)),
  );
  const meta = Object.keys(row.meta ?? {}).length > 0 && h("p.quoted.hint.mono", JSON.stringify(row.meta));
  return h(
    "li.judged",
    h(".spread", about),
    h(".prompt", draw(row.prompt)),
    row.tools && toolList(row.tools),
    sides.length > 1 ? h(".halves", sides) : sides,
    meta,
  );
}
