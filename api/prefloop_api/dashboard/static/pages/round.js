// One rating round: its progress, the link for raters, and what they found.

import { get, path, post, remove } from "../api.js";
import { h, region } from "../dom.js";
import { ago, count, counted, percent, words } from "../format.js";
import { keepFresh } from "../live.js";
import { ask, attempt, card, facts, notice, pageHead, stat } from "../parts/basics.js";
import { named } from "../parts/names.js";
import { isAdmin, session } from "../session.js";

const TONES = { preparing: "running", open: "succeeded", closed: "cancelled", failed: "failed" };

export const roundTitle = ({ model, baseline }) => `${model} against ${baseline}`;
export const roundBadge = ({ status }) => h(`span.status.${TONES[status]}`, words(status));
export const interval = ({ low, high }) => `${percent(low)} to ${percent(high)}`;

const shareStat = (label, share) =>
  stat(label, share ? percent(share.value) : "–", share && `95% interval ${interval(share)}`);
const model = (id) => id && named(id);

function actions({ id, status }, refresh, outlet) {
  const change = (verb, label) => {
    const action = () => post(path`v1/rounds/${id}/${verb}`).then(refresh);
    return h("button", { onclick: ({ target }) => attempt(target, outlet, action) }, label);
  };
  const askToDelete = () =>
    ask({
      title: "Delete this round?",
      body: h("p", "Its replies and votes go. The pairs that it added stay in their collection."),
      confirm: "Delete the round",
      destroys: true,
      action: () => remove(path`v1/rounds/${id}`),
      leaveFor: "#/rounds",
    });
  const reopen = { closed: "Reopen", failed: "Try again" }[status];
  return [
    reopen ? change("reopen", reopen) : change("close", "Close"),
    h("button.danger", { onclick: askToDelete }, "Delete"),
  ];
}

function preparation({ status, error, counts: { used, pending } }) {
  if (status === "failed") return notice("error", error);
  if (status !== "preparing") return null;
  return h(
    ".card.standing",
    h("p", `Sampled ${count(used - pending)} of ${counted(used, "prompt")}`),
    h("progress.running", { max: used, value: used - pending, "aria-label": "Progress" }),
    error && notice("warning", `${error} Trying again.`),
  );
}

function results({ votes, counts, ...round }) {
  const isPartial = round.reward_model && votes.rated_pairs > 0 && votes.rated_pairs < counts.pairs;
  const caveat =
    "The pairs on which the reward model is least sure came first. Until all are rated, these figures are not of a " +
    "random sample: the win rate is likely nearer a tie, and the agreement lower, than over all pairs.";
  return [
    h(
      ".card.stats",
      shareStat(`Win rate of ${round.model}`, round.win_rate),
      round.reward_model && shareStat("Reward model agrees", round.agreement),
      stat("Pairs rated", count(votes.rated_pairs), `of ${count(counts.pairs)}`),
      stat("Raters", count(votes.raters)),
    ),
    isPartial && notice("info", caveat),
  ];
}

function voteFacts({ votes, ...round }) {
  return facts([
    [["For ", model(round.model)], count(votes.model)],
    [["For ", model(round.baseline)], count(votes.baseline)],
    ["Ties", count(votes.tie)],
    ["Skips", count(votes.skip)],
    ["Collection", named(`feedback:${round.collection}`)],
    ["Reward model", model(round.reward_model)],
  ]);
}

function promptFacts({ counts, ...round }) {
  const some = (number) => number > 0 && count(number);
  const dataset = named(round.prompts, counted(counts.used + counts.unused, "row"));
  const empty = `${round.model}: ${count(counts.empty_model)}, ${round.baseline}: ${count(counts.empty_baseline)}`;
  return facts([
    ["Used", [`${count(counts.used)} of `, dataset]],
    ["Not sampled yet", some(counts.pending)],
    ["To vote on", count(counts.pairs)],
    ["Equal replies", count(counts.equal)],
    ["An empty reply", counts.empty > 0 && `${count(counts.empty)} (${empty})`],
    ["Not answered", some(counts.failed)],
    ["Not scored", some(counts.unscored)],
  ]);
}

function details(round) {
  const problems = round.problems.map(({ line, message }) => notice("warning", `Line ${count(line)}: ${message}`));
  return [
    h(
      ".halves",
      card("Votes", "A tie counts half in the win rate, and a skip not at all.", voteFacts(round)),
      card("Prompts", "Equal and empty replies get no vote, and are no part of the win rate.", promptFacts(round)),
    ),
    problems.length > 0 && card("The first prompts that failed", null, h(".stack", problems)),
  ];
}

function linkField(link, outlet) {
  const address = new URL(`.${link.path}`, location.href).href;
  const input = h("input", { readonly: true, value: address, "aria-label": "Link for raters" });
  const copy = async ({ target }) => {
    input.select();
    // Over plain HTTP, a browser offers only the older call.
    await (navigator.clipboard?.writeText(address) ?? document.execCommand("copy"));
    target.textContent = "Copied";
  };
  return h(
    ".actions.rating-link",
    input,
    h("button", { onclick: (event) => attempt(event.target, outlet, () => copy(event)) }, "Copy"),
    h("a.button.primary", { href: address, target: "_blank" }, "Rate"),
  );
}

async function linkCard(id, outlet) {
  const content = await post(path`v1/rounds/${id}/link`).then(
    (link) => linkField(link, outlet),
    (error) => notice("warning", error.message),
  );
  const hint = session.needs_key
    ? "Whoever has it can vote and post feedback, with no sign-in."
    : "This server has no keys, so the link works only on its own machine.";
  return card("Link for raters", hint, content);
}

export async function roundPage({ id, signal }) {
  const outlet = h("div");
  const head = region("div", (round) => {
    const about = [roundBadge(round), " ", h("span.mono", id), ` · opened ${ago(round.created_at)}`];
    return pageHead(roundTitle(round), about, isAdmin() && actions(round, () => refresh(), outlet));
  });
  const [top, rest] = [region(".stack", (round) => [preparation(round), results(round)]), region(".stack", details)];
  const subject = { noun: "round", url: path`v1/rounds/${id}`, back: ["#/rounds", "Go to the rounds"] };

  async function load() {
    const round = await get(subject.url);
    for (const part of [head, top, rest]) part.show(round);
  }

  const refresh = await keepFresh(signal, load, () => 2, subject);
  return [head, h(".stack", outlet, top, isAdmin() && (await linkCard(id, outlet)), rest)];
}
