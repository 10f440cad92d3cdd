// The rating rounds, and the form that opens one.

import { PATIENT, list, post, randomId } from "../api.js";
import { fill, h, region } from "../dom.js";
import { clearProblems, showProblems } from "../form/problems.js";
import { ago, count, percent } from "../format.js";
import { roundLink } from "../links.js";
import { keepFresh } from "../live.js";
import { attempt, card, emptyState, notice, pageHead, select, table } from "../parts/basics.js";
import { isAdmin } from "../session.js";
import { interval, roundBadge, roundTitle } from "./round.js";

const COLUMNS = [
  {
    title: "Round",
    cell: (round) => [h("a.name", { href: roundLink(round.id) }, roundTitle(round)), h(".hint", round.collection)],
  },
  { title: "Status", cell: roundBadge },
  {
    title: "Pairs rated",
    style: ".number.wide-only",
    cell: ({ votes, counts }) => `${count(votes.rated_pairs)} of ${count(counts.pairs)}`,
  },
  {
    title: "Win rate",
    style: ".number",
    cell: ({ win_rate: rate }) => (rate ? [percent(rate.value), h(".hint.wide-only", interval(rate))] : "–"),
  },
  { title: "Opened", style: ".number.hint.wide-only", cell: (round) => ago(round.created_at) },
];

function draw(rounds) {
  if (rounds.length) return h(".card.flush", table(COLUMNS, rounds));
  return emptyState("No rounds yet", "In a round, colleagues vote blind on the replies of two policies.");
}

function field(name, label, control, hint) {
  Object.assign(control, { name, id: name });
  const title = h("label.field-name", { for: name }, label);
  return h(".field", { "data-field": name }, title, control, h("div", h("p.hint", hint)));
}

function fields(datasets, versions) {
  const option = ({ id, aliases }) => [id, [id, ...aliases].join(" · ")];
  const named = (kind) => versions.filter((each) => each.kind === kind).map(option);
  const choose = (options) => select({ required: true }, [["", "Choose…"], ...options]);
  const number = (attributes) => h("input", { type: "number", min: 0, ...attributes });
  const sources = datasets.map(({ id, name, prompts }) => [id, `${name} · ${count(prompts)} prompts`]);
  const rewardModel = select({}, [["", "None"], ...named("reward_model")]);
  return [
    h(
      ".field-grid",
      field("model", "Model", choose(named("policy")), "The policy whose win rate is shown."),
      field("baseline", "Baseline", choose(named("policy")), "The one that it is compared with."),
      field("prompts", "Prompts", choose(sources), ["One of the ", h("a", { href: "#/datasets" }, "datasets"), "."]),
      field("collection", "Collection", h("input", { required: true }), "It gets a pair for each vote for one side."),
      field("reward_model", "Reward model", rewardModel, "Its least sure pairs come first."),
      field("max_prompts", "Most prompts", number({ placeholder: 200 }), "Drawn at random. Up to 2,000."),
    ),
    h(
      "details",
      h("summary", "Sampling"),
      h(
        ".field-grid",
        field("sampling.max_tokens", "Most tokens in a reply", number({ placeholder: 1024 })),
        field("sampling.temperature", "Temperature", number({ placeholder: 1, step: "any" })),
        field("sampling.top_p", "Top p", number({ placeholder: 1, step: "any" })),
        field("seed", "Seed", number({ placeholder: 0 })),
      ),
    ),
  ];
}

function requestFrom(form) {
  const body = { sampling: {} };
  for (const { name, type, value } of form.elements) {
    if (!name || !value) continue;
    const section = name.startsWith("sampling.") ? body.sampling : body;
    section[name.split(".").at(-1)] = type === "number" ? Number(value) : value.trim();
  }
  return body;
}

async function openingForm(signal) {
  const [datasets, models] = await Promise.all([list("v1/datasets"), list("v1/models")]);
  const [button, outlet] = [h("button.primary", "Open the round"), h("div")];
  let key = randomId(); // the same request again, after a lost answer, opens no second round

  async function open() {
    clearProblems(form);
    try {
      const round = await post("v1/rounds", requestFrom(form), { ...PATIENT, headers: { "Idempotency-Key": key } });
      if (!signal.aborted) location.assign(roundLink(round.id));
    } catch (error) {
      if (!error.status) throw error;
      const unplaced = showProblems(form, error);
      fill(outlet, unplaced && notice("error", unplaced));
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    attempt(button, outlet, open);
  }

  const oninput = () => (key = randomId());
  const controls = fields(datasets.items, models.items);
  const form = h("form.stack", { onsubmit, oninput }, controls, outlet, h(".actions", button));
  return card("New round", null, form);
}

export async function roundsPage({ signal }) {
  const rounds = region("div", draw);
  await keepFresh(
    signal,
    async () => rounds.show((await list("v1/rounds")).items),
    () => 10,
  );
  return [pageHead("Rounds"), h(".stack", rounds, isAdmin() && (await openingForm(signal)))];
}
