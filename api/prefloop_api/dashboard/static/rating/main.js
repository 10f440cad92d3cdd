// The rating page. Its address ends in #round=…&key=…, and it uses no other key than that.

import { fill, h, region } from "../dom.js";
import { count } from "../format.js";
import { notice } from "../parts/basics.js";
import { followTheme, themeButton } from "../theme.js";
import { ballotView, message, place } from "./ballot.js";
import { voter } from "./voter.js";

// A second tap, or a key that bounces, must not vote on a pair that nobody has read.
const SETTLE_MILLISECONDS = 300;
const POLL_MILLISECONDS = 2000;
const ACTIONS = {
  left: { key: "ArrowLeft", cap: "←", label: () => place("left") },
  tie: { key: "T", label: () => "Tie" },
  right: { key: "ArrowRight", cap: "→", label: () => place("right") },
  undo: { key: "U", label: () => "Undo" },
  skip: { key: "S", label: () => "Skip" },
};

const link = new URLSearchParams(location.hash.slice(1));
const rater = voter(link.get("round"), link.get("key"));
const [view, outlet] = [region("div", ballotView), h(".trouble")];
const [standing, progress] = [h("p.hint", { role: "status" }), h("progress", { "aria-label": "Your votes", value: 0 })];
const buttons = Object.fromEntries(Object.keys(ACTIONS).map((action) => [action, button(action)]));
const { left, tie, right, undo, skip } = buttons;
const controls = h(".controls", { hidden: true }, left, tie, right, undo, h(".tally", standing, progress), skip);
let ballot = null;
let isReady = false;

function button(action) {
  const { key, cap = key, label } = ACTIONS[action];
  const attributes = { onclick: () => act(action), "aria-keyshortcuts": key, "data-action": action };
  const style = action === "left" || action === "right" ? ".primary" : "";
  return h(`button${style}`, attributes, label(), h("kbd", { "aria-hidden": true }, cap));
}

function allows(action) {
  return isReady && ballot.status === "open" && Boolean(action === "undo" ? ballot.last_vote : ballot.pair);
}

/** Not `disabled`, which would take the focus from the button that was just pressed. */
function setReady(value) {
  isReady = value;
  for (const [action, each] of Object.entries(buttons)) each.ariaDisabled = String(!allows(action));
}

function act(action) {
  if (!allows(action)) return;
  if (action === "undo") rater.note(ballot.last_vote.pair_id);
  else rater.note(ballot.pair.id, action);
  refresh();
}

function onKey(event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const action = Object.keys(ACTIONS).find((each) => ACTIONS[each].key.toLowerCase() === event.key.toLowerCase());
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault(); // a held Enter clicks on and on
  if (action && !event.repeat) act(action);
}

function draw({ refused, ...next }) {
  if (next.pair?.id !== ballot?.pair?.id) scrollTo(0, 0);
  ballot = next;
  view.show(ballot);
  fill(outlet, refused && notice("warning", `That was not counted. ${refused}`));
  const last = ballot.last_vote && [" · last: ", ACTIONS[ballot.last_vote.choice].label()];
  fill(standing, `${count(ballot.voted)} of ${count(ballot.pairs)}`, last);
  Object.assign(progress, { max: ballot.pairs || 1, value: ballot.voted });
  controls.hidden = ballot.status !== "open";
}

function showFailure(error) {
  const badLink = error.status === 401 || error.status === 403;
  const cause = badLink ? "This link's key is not accepted. Ask for a new link." : error.message;
  const again = h("button.primary", { onclick: refresh }, "Try again");
  fill(outlet, notice("error", rater.hasUnsent() ? `${cause} Your choice is kept, but not saved yet.` : cause), again);
  again.focus();
}

async function refresh() {
  setReady(false);
  outlet.querySelector("button")?.remove();
  try {
    draw(await rater.sync());
  } catch (error) {
    return showFailure(error);
  }
  if (ballot.status === "preparing") setTimeout(refresh, POLL_MILLISECONDS);
  else setTimeout(() => setReady(true), SETTLE_MILLISECONDS);
}

followTheme();
addEventListener("hashchange", () => location.reload());
const brand = h("span.brand", h("img", { src: "dashboard/static/mark.svg", alt: "" }), "Prefloop");
fill(document.getElementById("bar"), brand, h(".bar-end", themeButton()));
if (link.get("round")) {
  fill(document.getElementById("page"), view);
  fill(document.getElementById("ballot-box"), outlet, controls);
  addEventListener("keydown", onKey);
  refresh();
} else {
  fill(document.getElementById("page"), message("This link is not whole", "Copy it with the part after the #."));
}
