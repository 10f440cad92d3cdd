// One version of a model, live.

import { ApiError, getIfThere, path, post } from "../api.js";
import { h, joined, region } from "../dom.js";
import { ago } from "../format.js";
import { MODEL_KINDS } from "../kinds.js";
import { auditLink, modelLink, newJobLink, remember } from "../links.js";
import { keepFresh } from "../live.js";
import { promote } from "../model/aliases.js";
import { chatPanel } from "../model/chat.js";
import { compareWithLink, comparisonsPanel } from "../model/comparisons.js";
import { hubPanel, isPushing } from "../model/hub.js";
import { aliasTags } from "../model/names.js";
import { overviewPanel } from "../model/overview.js";
import { playgroundPanel } from "../model/playground.js";
import { versionsPanel } from "../model/versions.js";
import { attempt } from "../parts/basics.js";
import { tabs } from "../parts/tabs.js";
import { isAdmin } from "../session.js";

/** The browser follows a link, and so streams the archive to disk. The first call gives it a ticket for that. */
async function download({ id }) {
  const url = path`dashboard/downloads/${id}`;
  await post(url);
  h("a", { href: url, download: true }).click();
}

/** `id` is a name, `name@version` or `name@alias`. */
async function read(id) {
  const [name, which] = id.split("@");
  const versions = (await getIfThere(path`v1/models/${name}`))?.versions ?? [];
  const version = versions.find((each) => !which || each.id === id || each.aliases.includes(which));
  if (!version) throw new ApiError(404, { message: `There is no model ${id}. It may have been deleted.` });
  return { version, versions };
}

function subtitle({ kind, weights, published, newer, hasFailedPush }) {
  const parts = [
    MODEL_KINDS[kind],
    weights === "lora" ? "LoRA adapters" : "full weights",
    `published ${published}`,
    newer && [h("a", { href: modelLink(newer) }, newer), " is newer"],
    hasFailedPush && "its last push to the Hub failed",
  ];
  return joined(parts, " · ");
}

function actionsFor({ version, versions }, refresh, outlet) {
  const { id, kind } = version;
  const link = (href, label) => h("a.button", { href }, label);
  const save = h("button", { onclick: () => attempt(save, outlet, () => download(version)) }, "Download");
  return [
    save,
    kind === "reward_model" && link(auditLink({ model: id }), "Audit labels"),
    isAdmin() && [
      link(compareWithLink(version, versions), "Compare with…"),
      link(newJobLink({ base: id }), "Train from it"),
      kind === "reward_model" && link(newJobLink({ reward: id }), "Tune a policy with it"),
      h("button.primary", { onclick: () => promote(version, versions, refresh) }, "Promote"),
    ],
  ];
}

export async function modelPage({ id, query, signal }) {
  let state = await read(id);
  const { version } = state;
  const choices = { tab: query.get("tab"), report: query.get("report") };
  const refresh = () => refreshNow();
  const choose = (choice) => {
    remember(Object.assign(choices, choice));
    refresh();
  };
  // Each panel is {title, element, refresh?(state)}, and only the open one is refreshed.
  const panels = {
    overview: overviewPanel(version),
    try: version.kind === "policy" ? await chatPanel(version, signal) : playgroundPanel(version),
    versions: versionsPanel(version, refresh),
    comparisons: comparisonsPanel(version, choices.report, (report) => choose({ report })),
    hub: hubPanel(version, refresh),
  };
  const open = () => (Object.hasOwn(panels, choices.tab) ? choices.tab : "overview");
  const outlet = h("div");
  const title = region(".title", (aliases) => [h("h1", version.id), aliasTags(aliases)]);
  const about = region("p.subtitle", subtitle);
  const actions = region(".actions", (now) => actionsFor(now, refresh, outlet));
  let isRead = true;

  async function load() {
    if (!isRead) state = await read(version.id);
    isRead = false;
    const { version: now, versions } = state;
    const newer = versions[0].id !== now.id && versions[0].id;
    title.show(now.aliases);
    about.show({ ...now, published: ago(now.created_at), newer, hasFailedPush: now.hub_push?.status === "failed" });
    actions.show({ version: now, versions });
    await panels[open()].refresh?.(state);
  }

  const subject = { noun: "version", url: path`v1/models/${version.id}`, back: ["#/models", "Go to the models"] };
  const refreshNow = await keepFresh(signal, load, () => (isPushing(state.version) ? 1 : 10), subject);
  // A name or an alias may come to mean another version, and a reload must bring back this one with its drafts.
  if (!signal.aborted) remember(choices, modelLink(version.id));
  return [
    h(".page-head.model-head", h("div", title, about), actions),
    h(
      ".stack.model-tabs",
      outlet,
      tabs(panels, open(), (tab) => choose({ tab })),
    ),
  ];
}
