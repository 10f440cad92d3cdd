// A version's figures, what it was made from, and what was made from it.

import { get, path } from "../api.js";
import { h, region } from "../dom.js";
import { count } from "../format.js";
import { MODEL_KINDS } from "../kinds.js";
import { card } from "../parts/basics.js";
import { headlineStats } from "../parts/headlines.js";
import { resultTable } from "../parts/metric-table.js";
import { named, withNames } from "../parts/names.js";

const node = (role, name, more) => h("li.node", h("span.stat-label", role), h("div", name), more && h(".hint", more));

function sourceNode(source, feedback) {
  const collection = Object.keys(feedback).find((name) => feedback[name] === source);
  const origin = collection && ["A snapshot of the feedback in ", named(`feedback:${collection}`)];
  return node("Dataset", source.startsWith("ds_") ? named(source) : source, origin);
}

function lineage({ id, kind, lineage: from }, tuned) {
  const inputs = [
    node("Starting model", withNames(from.base)),
    from.datasets.map((source) => sourceNode(source, from.feedback)),
    from.reward_models.map((name) => node("Reward model", withNames(name))),
  ];
  const job = node("Job", named(from.job_id), `Step ${count(from.step)}`);
  const later = tuned.map((each) => node(MODEL_KINDS[each.kind], named(each.id)));
  const stages = [h("ul", inputs), h("ul", job), h("ul.here", node(MODEL_KINDS[kind], id))];
  return card("Lineage", null, h(".lineage", stages, later.length > 0 && h("ul", later)));
}

export function overviewPanel(version) {
  const { id, metrics, lineage: from } = version;
  const stats = headlineStats(metrics, from.job_kind);
  const family = region("div", (tuned) => lineage(version, tuned));
  const refresh = async () => family.show(await get(path`dashboard/models/${id}/offspring`));
  const figures = Object.keys(metrics).length > 0 && card("All figures", null, resultTable(metrics));
  const element = h(".stack", stats.length > 0 && h(".card.stats", stats), family, figures);
  return { title: "Overview", element, refresh };
}
