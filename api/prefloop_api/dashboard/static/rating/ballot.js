// What a rater reads: the prompt and its two replies, or why there are none.

import { h } from "../dom.js";
import { counted, words } from "../format.js";
import { emptyState, quoted } from "../parts/basics.js";

/** On a phone the replies lie one above the other. */
export const place = (side) => [
  h("span.wide-only", words(side)),
  h("span.narrow-only", side === "left" ? "Top" : "Bottom"),
];

const folded = (title, text) => text && h("details", h("summary", title), quoted(text));
const said = ({ text, reasoning }) => [folded("Reasoning", reasoning), quoted(text)];

function pairView({ prompt, tools, ...replies }) {
  const turn = (each) => h("li", h(".stat-label", prompt.length > 1 ? words(each.role) : "Prompt"), said(each));
  const reply = (side) => h(`section.card.reply.${side}`, h("h2", place(side)), said(replies[side]));
  return h(
    ".stack",
    h("h1", "Which reply is better?"),
    h("section.asked", { "aria-label": "Prompt" }, folded("Tools", tools), h("ol", prompt.map(turn))),
    h(".halves", reply("left"), reply("right")),
  );
}

function absence({ status, voted }) {
  const thanks = voted ? ` Thank you for ${counted(voted, "vote")}.` : "";
  if (status === "preparing") return ["The replies are being written", "The first pair appears once all are ready."];
  if (status === "open") return ["That was the last pair", thanks];
  if (status === "closed") return ["This round is closed", `It takes no more votes.${thanks}`];
  return ["This round could not be prepared", "Tell whoever sent you the link. The round's own page says why."];
}

export const message = (title, advice) => [h("h1.unseen", "Rating"), emptyState(title, advice)];

export function ballotView(ballot) {
  if (!ballot.pair) return message(...absence(ballot));
  const order = ballot.least_sure_first && " The closest calls come first, so many will be hard.";
  const about = h("p.hint.about", "Sides are shuffled. Each vote is saved, so stop at any time.", order);
  return [pairView(ballot.pair), about];
}
