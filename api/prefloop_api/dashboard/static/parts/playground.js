// Ranking typed replies with a reward model.

import { PATIENT, path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { number, percent } from "../format.js";
import { attempt, card, notice, quoted } from "./basics.js";

const MOST_REPLIES = 64;

const sigmoid = (gap) => 1 / (1 + Math.exp(-gap));

function ranking({ results, usage }, replies) {
  const best = results[0].score;
  const item = ({ index, score }, place) =>
    h(
      "li",
      h("span.place", place + 1),
      h(
        "div",
        quoted(replies[index]),
        h("progress", { value: 2 * sigmoid(score - best), "aria-hidden": true }),
        place > 0 &&
          h("p.hint", `Its chance of being preferred to the first, by this model: ${percent(sigmoid(score - best))}`),
      ),
      h("b", number(score)),
    );
  const wasCut = usage.prompts_cut + usage.responses_cut > 0;
  return [
    h("ol.ranking", results.map(item)),
    wasCut && notice("warning", "Some text was cut to fit the model's limit."),
  ];
}

export function playground(model) {
  const prompt = h("textarea", { rows: 2 });
  const replies = h(".stack");
  const outlet = h("div", { "aria-live": "polite" }, h("p.placeholder", "The ranking appears here, best reply first."));
  const add = h("button", { type: "button", onclick: () => addReply().focus() }, "Add a reply");
  const rank = h("button.primary", "Rank");

  function addReply() {
    const reply = h("textarea", { rows: 2 });
    replies.append(h("label.field", h("span", `Reply ${replies.children.length + 1}`), reply));
    add.hidden = replies.children.length >= MOST_REPLIES;
    return reply;
  }

  function onsubmit(event) {
    event.preventDefault();
    const responses = [...replies.querySelectorAll("textarea")].map(({ value }) => value).filter(Boolean);
    if (!responses.length) return fill(outlet, notice("info", "Type at least one reply."));
    attempt(rank, outlet, async () => {
      fill(outlet, h("p.placeholder", "Scoring. The first call waits for the model to load."));
      fill(outlet, ranking(await post(path`v1/models/${model}/rank`, { prompt: prompt.value, responses }, PATIENT), responses));
    });
  }

  addReply();
  addReply();
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && onsubmit(event);
  const fields = [h("label.field", h("span", "Prompt"), prompt), replies, h(".actions", rank, add)];
  return card(
    "Playground",
    "See how this model ranks replies of your own.",
    h(".halves.playground", h("form.stack", { onsubmit, onkeydown }, fields), outlet),
  );
}
