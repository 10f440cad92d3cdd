// Adding to a collection: from an application, and from this page.

import { path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { attempt, card, notice, select } from "../parts/basics.js";
import { keepTyped, labelled } from "../parts/typed.js";
import { isAdmin, session } from "../session.js";

export const COLLECTION_KINDS = { labels: "Thumbs", pairs: "Pairs" };

const EXAMPLES = {
  labels: { prompt: "Where is my order?", completion: "It ships today.", label: true },
  pairs: { prompt: "Where is my order?", chosen: "It ships today.", rejected: "No idea." },
};
const LABELS = { prompt: "Prompt", completion: "Reply", chosen: "Chosen reply", rejected: "Rejected reply" };
const VERDICTS = { up: "Thumbs up", down: "Thumbs down" };

function command({ name, kind }) {
  const lines = [
    `curl ${new URL(path`v1/feedback/${name}`, location.href)}`,
    session.needs_key && '-H "Authorization: Bearer $PREFLOOP_RATE_KEY"',
    '-H "Content-Type: application/json" -H "Idempotency-Key: reply-4711"',
    `-d '${JSON.stringify(EXAMPLES[kind])}'`,
  ];
  return h("pre.code", lines.filter(Boolean).join(" \\\n  "));
}

function rowForm({ name, kind }, onAdded) {
  const [button, outlet] = [h("button.primary", "Add the row"), h("div", { "aria-live": "polite" })];
  const text = (part) => labelled(LABELS[part], h("textarea", { name: part, rows: 2, required: true, dir: "auto" }));
  const verdict = select({ name: "label", required: true }, [["", "Choose…"], ...Object.entries(VERDICTS)]);
  const replies =
    kind === "pairs" ? [text("chosen"), text("rejected")] : [text("completion"), labelled("Verdict", verdict)];

  async function add() {
    const { requestKey } = draft;
    const sent = post(path`v1/feedback/${name}`, draft.values(), { headers: { "Idempotency-Key": requestKey } });
    const row = await sent.catch((error) => {
      throw Object.assign(error, { message: error.message.replace(/^\w+(?=: )/, (field) => LABELS[field] ?? field) });
    });
    if (draft.requestKey === requestKey) {
      form.reset(); // but not what has been typed meanwhile
      draft.save();
    }
    fill(outlet, notice("info", `Added as line ${count(row.line)}.`));
    await onAdded();
  }

  function onsubmit(event) {
    event.preventDefault();
    attempt(button, outlet, add);
  }

  const form = h("form.stack", { onsubmit }, text("prompt"), h(".halves", replies), outlet, h(".actions", button));
  const element = h("details", h("summary", "Add a row here"), form);
  const draft = keepTyped(form, `feedback ${name} ${kind}`);
  return element;
}

/** Without a `collection`, it shows how to make one. */
export function postingCard(collection, onAdded) {
  const retries = "A post that is sent again with its Idempotency-Key is stored once.";
  if (collection) {
    const form = isAdmin() && rowForm(collection, onAdded);
    return card("Post to it", retries, h(".stack", command(collection), form));
  }
  const examples = Object.entries({ labels: "my-thumbs", pairs: "my-pairs" }).map(([kind, name]) =>
    h("div", h("p.stat-label", COLLECTION_KINDS[kind]), command({ name, kind })),
  );
  return card("Make a collection", `The first row makes it, and decides its kind. ${retries}`, h(".halves", examples));
}
