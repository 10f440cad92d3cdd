// The feedback collections, and one collection's counts and rows.

import { PATIENT, get, list, path, remove } from "../api.js";
import { h, region } from "../dom.js";
import { COLLECTION_KINDS, postingCard } from "../feedback/posting.js";
import { rowsCard } from "../feedback/rows.js";
import { ago, count, counted, percent } from "../format.js";
import { feedbackLink, newJobLink } from "../links.js";
import { keepFresh } from "../live.js";
import { ask, emptyState, pageHead, stat, table } from "../parts/basics.js";
import { isAdmin } from "../session.js";

const share = (part, { rows }) => (rows > 0 ? percent(part / rows) : "–");

const COLUMNS = [
  { title: "Collection", cell: ({ name }) => h("a.name", { href: feedbackLink(name) }, name) },
  { title: "Holds", cell: ({ kind }) => COLLECTION_KINDS[kind] },
  { title: "Rows", style: ".number", cell: ({ rows }) => count(rows) },
  {
    title: "Thumbs up",
    style: ".number.wide-only",
    cell: (each) => (each.class_balance ? share(each.class_balance.desirable, each) : "–"),
  },
  { title: "Changed", style: ".number.hint.wide-only", cell: ({ changed }) => changed },
];

const dated = (collection) => ({ ...collection, changed: ago(collection.updated_at) });

function draw(collections) {
  if (collections.length) return h(".card.flush", table(COLUMNS, collections));
  return emptyState("No feedback yet", "Your application posts thumbs or pairs to a collection, and jobs train on it.");
}

export async function collectionsPage({ signal }) {
  const collections = region("div", draw);
  await keepFresh(
    signal,
    async () => collections.show((await list("v1/feedback")).items.map(dated)),
    () => 10,
  );
  return [pageHead("Feedback"), h(".stack", collections, postingCard())];
}

function actions({ name, rows }) {
  const stays = "Snapshots that jobs took of it stay, under Datasets. A later post makes the collection again.";
  const onclick = () =>
    ask({
      title: `Delete ${name}?`,
      body: h("p", `All that it holds goes for good, which is now ${counted(rows, "row")}. ${stays}`),
      confirm: "Delete the collection",
      destroys: true,
      action: () => remove(path`v1/feedback/${name}`, PATIENT),
      leaveFor: "#/feedback",
    });
  const train = rows > 0 && h("a.button.primary", { href: newJobLink({ feedback: name }) }, "Train on it");
  return [h("button.danger", { onclick }, "Delete"), train];
}

function counts(collection) {
  const { kind, rows, class_balance: balance } = collection;
  const thumbs = (label, some) => stat(label, count(some), rows > 0 && share(some, collection));
  return [
    stat(COLLECTION_KINDS[kind], count(rows)),
    balance && [thumbs("Thumbs up", balance.desirable), thumbs("Thumbs down", balance.undesirable)],
  ];
}

export async function collectionPage({ id: name, query, signal }) {
  const head = region("div", (now) => {
    const about = `Feedback collection · made ${ago(now.created_at)} · changed ${now.changed}`;
    return pageHead(name, about, isAdmin() && actions(now));
  });
  const [stats, rows] = [region(".card.stats", counts), rowsCard(name, () => refresh())];
  const back = ["#/feedback", "Go to the feedback"];
  const subject = { noun: "collection", url: path`dashboard/feedback/${name}`, back };
  let collection;

  async function load() {
    collection = dated(await get(subject.url));
    for (const part of [head, stats]) part.show(collection);
    rows.notice(collection.updated_at);
  }

  const refresh = await keepFresh(signal, load, () => 5, subject);
  await rows.show(/^[1-9]\d{0,14}$/.exec(query.get("line"))?.[0]);
  const onAdded = () => refresh().then(() => rows.show());
  return [head, h(".stack", stats, postingCard(collection, onAdded), rows.element)];
}
