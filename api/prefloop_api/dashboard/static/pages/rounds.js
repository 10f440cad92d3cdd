// The rating rounds, and the form that opens one.

import { PATIENT, list, post } from "../api.js";
import { fill, h, region } from "../dom.js";
import { clearProblems, showProblems } from "../form/problems.js";
import { ago, count, percent } from "../format.js";
import { roundLink } from "../links.js";
import { keepFresh } from "../live.js";
import { modelOption } from "../model/names.js";
import { attempt, card, emptyState, notice, pageHead, select, table } from "../parts/basics.js";
import { datasetOption } from "../parts/dataset-label.js";
import { named } from "../parts/names.js";
import { keepTyped } from "../parts/typed.js";
import { isAdmin } from "../session.js";
import { interval, roundBadge, roundTitle } from "./round.js";

const COLUMNS = [
  {
    title: "Round",
    cell: (round) => [
      h("a.name", { href: roundLink(round.id) }, roundTitle(round)),
      h(".hint", named(`feedback:${round.collection}`)),
    ],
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
  const ofKind = (kind) => versions.filter((each) => each.kind === kind).map(modelOption);
  const choose = (options) => select({ required: true }, [["", "Choose…"], ...options]);
  const number = (attributes) => h("input", { type: "number", min: 0, ...attributes });
  const sources = datasets.map((each) => [each.id, datasetOption(each, datasets)]);
  const rewardModel = select({}, [["", "None"], ...ofKind("reward_model")]);
  return [
    h(
      ".field-grid",
      field("model", "Model", choose(ofKind("policy")), "The policy whose win rate is shown."),
      field("baseline", "Baseline", choose(ofKind("policy")), "The one that it is compared with."),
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

  async function open() {
    clearProblems(form);
    try {
      const headers = { "Idempotency-Key": draft.requestKey };
      const round = await post("v1/rounds", requestFrom(form), { ...PATIENT, headers });
      draft.clear(headers["Idempotency-Key"]);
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

  const controls = fields(datasets.items, models.items);
  const form = h("form.stack", { onsubmit }, controls, outlet, h(".actions", button));
  const draft = keepTyped(form, "round");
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
