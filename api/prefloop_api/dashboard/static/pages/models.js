// The published models.

import { list } from "../api.js";
import { h, region } from "../dom.js";
import { ago, counted } from "../format.js";
import { MODEL_KINDS } from "../kinds.js";
import { modelLink } from "../links.js";
import { keepFresh } from "../live.js";
import { emptyState, pageHead, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { withNames } from "../parts/names.js";
import { isAdmin } from "../session.js";

function aliasLinks(versions) {
  const link = ({ id, version }, alias) => h("a.tag.alias", { href: modelLink(id) }, `${alias} → ${version}`);
  const links = versions.flatMap((each) => each.aliases.map((alias) => link(each, alias)));
  return links.length ? h(".actions", links) : h("span.hint", "–");
}

// A row is one model's versions, newest first.
const COLUMNS = [
  {
    title: "Model",
    cell: ([{ name, kind }, ...older]) => [
      h("a.name", { href: modelLink(name) }, name),
      h(".hint", `${MODEL_KINDS[kind]} · ${counted(older.length + 1, "version")}`),
    ],
  },
  { title: "Aliases", cell: aliasLinks },
  {
    title: "Newest version",
    cell: ([{ metrics, lineage }]) => headline(metrics, lineage.job_kind) ?? h("span.hint", "Not evaluated"),
  },
  { title: "Started from", style: ".hint.wide-only", cell: ([newest]) => withNames(newest.lineage.base) },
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
