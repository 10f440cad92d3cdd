// The published models.

import { list } from "../api.js";
import { h, region } from "../dom.js";
import { ago, counted } from "../format.js";
import { MODEL_KINDS } from "../kinds.js";
import { modelLink } from "../links.js";
import { keepFresh } from "../live.js";
import { emptyState, pageHead, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { isAdmin } from "../session.js";

// A row is one model's versions, newest first.
const COLUMNS = [
  {
    title: "Model",
    cell: ([{ name, kind }, ...older]) => [
      h("a.name", { href: modelLink(name) }, name),
      h(".hint", `${MODEL_KINDS[kind]} · ${counted(older.length + 1, "version")}`),
    ],
  },
  { title: "Newest version", cell: ([newest]) => headline(newest.metrics) ?? h("span.hint", "Not evaluated") },
  { title: "Started from", style: ".hint.wide-only", cell: ([newest]) => newest.lineage.base },
  { title: "Published", style: ".number.hint.wide-only", cell: ([newest]) => ago(newest.created_at) },
];

function draw(versions) {
  if (versions.length) return h(".card.flush", table(COLUMNS, [...Map.groupBy(versions, ({ name }) => name).values()]));
  const action = isAdmin() && h("a.button.primary", { href: "#/new" }, "Train one");
  return emptyState("No models yet", "A training job publishes one when it succeeds.", action);
}

export async function modelsPage({ signal }) {
  const models = region("div", draw);
  await keepFresh(
    signal,
    async () => models.show((await list("v1/models")).items),
    () => 10,
  );
  return [pageHead("Models"), models];
}
