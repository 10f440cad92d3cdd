// One version of a model: its figures, where it came from, and a playground.

import { ApiError, get, getIfThere, list, path, post } from "../api.js";
import { h } from "../dom.js";
import { ago, count, shortId } from "../format.js";
import { MODEL_KINDS } from "../kinds.js";
import { datasetLink, jobLink, modelLink, newJobLink } from "../links.js";
import { attempt, card, notice, pageHead, table } from "../parts/basics.js";
import { headline, headlineStats } from "../parts/headlines.js";
import { resultTable } from "../parts/metric-table.js";
import { playground } from "../parts/playground.js";
import { isAdmin } from "../session.js";

const PUBLISHED = /^[^/]+@\d+$/;

/** The browser follows a link, and so streams the archive to disk. The first call gives it a ticket for that. */
async function download({ id }) {
  const url = path`dashboard/downloads/${id}`;
  await post(url);
  h("a", { href: url, download: true }).click();
}

const node = (role, name, href) =>
  h("li.node", h("span.stat-label", role), href ? h("a", { href }, name) : h("span", name));
const modelNode = (role, name) => node(role, name, PUBLISHED.test(name) && modelLink(name));

async function datasetNode(source) {
  const dataset = source.startsWith("ds_") && (await getIfThere(path`v1/datasets/${source}`));
  return dataset ? node("Dataset", dataset.name, datasetLink(source)) : node("Dataset", source);
}

async function lineage({ id, kind, lineage: from }, tuned) {
  const inputs = [
    modelNode("Starting model", from.base),
    await Promise.all(from.datasets.map(datasetNode)),
    from.reward_models.map((name) => modelNode("Reward model", name)),
  ];
  const job = node("Job", `${shortId(from.job_id)}, step ${count(from.step)}`, jobLink(from.job_id));
  const stages = [h("ul", inputs), h("ul", job), h("ul.here", node(MODEL_KINDS[kind], id))];
  if (tuned.length)
    stages.push(
      h(
        "ul",
        tuned.map((each) => modelNode(MODEL_KINDS[each.kind], each.id)),
      ),
    );
  return card("Lineage", null, h(".lineage", stages));
}

function versionTable(versions, current) {
  const name = ({ id }) => (id === current.id ? h("strong", id) : h("a", { href: modelLink(id) }, id));
  const columns = [
    { title: "Version", cell: (version) => [name(version), version.aliases.map((each) => [" ", h("span.tag", each)])] },
    { title: "Result", cell: ({ metrics }) => headline(metrics) ?? "–" },
    { title: "Published", style: ".number.hint", cell: (version) => ago(version.created_at) },
  ];
  return card("Versions", null, table(columns, versions));
}

function hubNotice({ repo, status, error }) {
  if (status === "failed") return notice("warning", `The push to ${repo} failed. ${error}`);
  return notice("info", `${status === "succeeded" ? "Pushed" : "Being pushed"} to the Hugging Face Hub as ${repo}.`);
}

export async function modelPage({ id }) {
  const [{ versions }, all] = await Promise.all([get(path`v1/models/${id.split("@")[0]}`), list("v1/models")]);
  const isNamed = (each) => each.id === id || each.aliases.includes(id.split("@")[1]);
  const version = id.includes("@") ? versions.find(isNamed) : versions[0];
  if (!version) throw new ApiError(404, { message: `There is no version ${id}.` });
  const tuned = all.items.filter(({ lineage: from }) => [from.base, ...from.reward_models].includes(version.id));
  const [isReward, stats, outlet] = [version.kind === "reward_model", headlineStats(version.metrics), h("div")];
  const save = h("button", { onclick: () => attempt(save, outlet, () => download(version)) }, "Download");
  const tune =
    isReward && isAdmin() && h("a.button", { href: newJobLink({ reward: version.id }) }, "Tune a policy with it");
  const about = [
    MODEL_KINDS[version.kind],
    version.weights === "lora" ? "LoRA adapters" : "full weights",
    `published ${ago(version.created_at)}`,
  ];
  const figures = stats.length > 0 && card("All figures", null, resultTable(version.metrics));
  return [
    pageHead(version.id, about.join(" · "), tune, save),
    h(
      ".stack",
      outlet,
      version.hub_push && hubNotice(version.hub_push),
      stats.length > 0 && h(".card.stats", stats),
      isReward && playground(version.id),
      await lineage(version, tuned),
      h(".halves", versionTable(versions, version), figures),
    ),
  ];
}
