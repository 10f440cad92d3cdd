// A model's aliases: where each points, how it got there, and the ways to move it.

import { getIfThere, path, post, put, remove } from "../api.js";
import { h } from "../dom.js";
import { ago } from "../format.js";
import { ask, card } from "../parts/basics.js";
import { named } from "../parts/names.js";
import { keepTyped, labelled } from "../parts/typed.js";
import { isAdmin } from "../session.js";

const CAUSES = { manual: "Promoted by a person", rollback: "Rolled back by a person", removal: "Removed by a person" };
const MOVES_SHOWN = 5;
const RUNNING_JOBS = "Running jobs keep the version that they started with.";

const aliasUrl = (name, alias) => path`v1/models/${name}/aliases/${alias}`;
const reasonField = () =>
  labelled("Reason", h("textarea", { name: "reason", rows: 2, maxlength: 2000 }), "Kept in the alias's history.");

/** A dialog whose fields are the draft `name`, until `action` has succeeded with their values. */
function askToMove(name, fields, refresh, { action, ...dialog }) {
  const draft = keepTyped(fields, name);

  async function send() {
    const [{ reason, ...rest }, { requestKey }] = [draft.values(), draft];
    await action({ ...rest, reason: reason.trim() || null }).finally(refresh);
    draft.clear(requestKey);
  }

  ask({ ...dialog, body: fields, action: send });
}

export function promote({ id, name, version }, versions, refresh) {
  const holders = new Map(versions.flatMap((each) => each.aliases.map((alias) => [alias, each.id])));
  const effect = h("p", { "aria-live": "polite" });
  const rule = "Up to 64 letters, digits, dots, dashes and underscores, starting with a letter.";
  const input = h("input", { name: "alias", required: true, list: "aliases", autocomplete: "off", title: rule });
  input.pattern = String.raw`[A-Za-z][\w.\-]{0,63}`;
  input.oninput = () => {
    const [alias, holder] = [`${name}@${input.value}`, holders.get(input.value)];
    const change = holder ? `${alias} moves from ${holder} to ${id}.` : `${alias} is new, and will mean ${id}.`;
    const outcome = holder === id ? `${alias} means ${id} already.` : `${change} ${holder ? RUNNING_JOBS : ""}`;
    effect.textContent = input.validity.valid ? outcome : "";
  };
  const known = [...holders.keys()].map((value) => h("option", { value }));
  const hint = holders.size ? `Move ${[...holders.keys()].join(" or ")}, or make one.` : "Such as prod or staging.";
  const fields = h(
    ".stack",
    labelled("Alias", input, hint),
    h("datalist", { id: "aliases" }, known),
    effect,
    reasonField(),
  );
  askToMove(`promote ${id}`, fields, refresh, {
    title: `Promote ${id}`,
    confirm: "Promote it",
    action: ({ alias, reason }) => put(aliasUrl(name, alias), { version, reason }),
  });
  input.oninput();
}

function rollBack({ name, alias, version, rollback_version: target }, refresh) {
  const effect = h("p", `${name}@${alias} moves from ${name}@${version} back to ${name}@${target}. ${RUNNING_JOBS}`);
  askToMove(`rollback ${name}@${alias} ${target}`, h(".stack", effect, reasonField()), refresh, {
    title: `Roll back ${name}@${alias}?`,
    confirm: `Roll back to version ${target}`,
    action: ({ reason }) => post(`${aliasUrl(name, alias)}/rollback`, { reason, version: target }),
  });
}

function removeAlias({ name, alias, version }, refresh) {
  const stays = `${name}@${version} stays, and the history comes back if you make the alias again.`;
  ask({
    title: `Remove ${name}@${alias}?`,
    body: h("p", `Whatever calls ${name}@${alias} fails from then on. ${stays}`),
    confirm: "Remove the alias",
    destroys: true,
    action: () => remove(aliasUrl(name, alias)).finally(refresh),
  });
}

/** Each alias with its history. One that is removed meanwhile is left out. */
export async function readAliases(versions) {
  const names = versions.flatMap(({ aliases }) => aliases).sort();
  const found = await Promise.all(names.map((alias) => getIfThere(aliasUrl(versions[0].name, alias))));
  const aliases = found.filter(Boolean);
  for (const move of aliases.flatMap(({ history }) => history)) move.when = ago(move.created_at);
  return aliases;
}

function history({ name, alias, history: moves }) {
  const version = (number) => named(`${name}@${number}`);
  const item = (move) =>
    h(
      "li",
      h("time.hint", { datetime: move.created_at, title: new Date(move.created_at).toLocaleString() }, move.when),
      h(
        "div",
        move.job_id ? ["Promoted by the job ", named(move.job_id)] : CAUSES[move.cause],
        move.previous && [", from ", version(move.previous)],
        move.version && [" to ", version(move.version)],
        move.reason && h("p.quoted.hint", { dir: "auto" }, move.reason),
      ),
    );
  const list = (some) => h("ol.timeline", { "aria-label": `History of ${alias}` }, some.map(item));
  const earlier = moves.slice(MOVES_SHOWN);
  return [
    list(moves.slice(0, MOVES_SHOWN)),
    earlier.length > 0 && h("details", h("summary", `${earlier.length} earlier`), list(earlier)),
  ];
}

function aliasSection(record, published, refresh) {
  const { name, alias, version, rollback_version: target } = record;
  const before = `${name}@${target}`;
  const button = (label, action) =>
    h("button", { onclick: () => action(record, refresh), "data-key": `${label} ${alias}` }, label);
  const isBlocked = target && !published.includes(before);
  const back = target && !isBlocked && button(`Roll back to version ${target}`, rollBack);
  return h(
    "section.alias-record",
    { "aria-label": `${name}@${alias}` },
    h(
      "header.spread",
      h("h3", `${name}@${alias}`, h("span.means", " is "), named(`${name}@${version}`)),
      isAdmin() && h(".actions", back, button("Remove", removeAlias)),
    ),
    isBlocked && h("p.hint", `It cannot be rolled back, since ${before} has been deleted.`),
    history(record),
  );
}

export function aliasesCard({ aliases, published }, refresh) {
  const none = `This model has none.${isAdmin() ? " “Promote” gives a version one." : ""}`;
  return card(
    "Aliases",
    "Point your application at one. The bare name means the newest version, which may be a trial.",
    aliases.length ? aliases.map((each) => aliasSection(each, published, refresh)) : h("p.hint", none),
  );
}
