// A model's versions and aliases, and deleting them.

import { PATIENT, path, remove, withQuery } from "../api.js";
import { h, region } from "../dom.js";
import { ago, counted } from "../format.js";
import { modelLink } from "../links.js";
import { ask, card, notice, table } from "../parts/basics.js";
import { headline } from "../parts/headlines.js";
import { isAdmin } from "../session.js";
import { aliasesCard, promote, readAliases } from "./aliases.js";
import { aliasTags } from "./names.js";

/** `target` is a version's id, or the bare name for all of `doomed`. Only the server knows what else blocks it. */
function askToDelete(target, doomed, refresh, leaveFor) {
  const held = doomed.flatMap(({ name, aliases }) => aliases.map((alias) => `${name}@${alias}`));
  const isWhole = !target.includes("@");
  const what = isWhole ? `The weights of its ${counted(doomed.length, "version")} go` : "Its weights go";

  async function action() {
    try {
      await remove(withQuery(path`v1/models/${target}`, { expected: doomed.map(({ version }) => version) }), PATIENT);
    } catch (error) {
      if (error.code !== "model_changed") throw error;
      await refresh();
      throw Object.assign(error, { message: `${error.message} Go back, and look at the versions again.` });
    }
    if (!leaveFor) await refresh();
  }

  ask({
    title: `Delete ${target}?`,
    body: [
      h("p", `${what} for good. Jobs, and copies on the Hugging Face Hub, stay.`),
      held.length > 0 && notice("warning", `First move or remove the alias ${held.join(" and ")}, under “Aliases”.`),
    ],
    confirm: isWhole ? "Delete every version" : "Delete the version",
    destroys: true,
    action,
    leaveFor,
  });
}

function versionsCard(versions, current, refresh) {
  const { name } = current;
  const afterDeleting = ({ id }) => {
    const rest = versions.filter((each) => each.id !== id);
    if (id !== current.id) return null;
    return rest.length ? `${modelLink(rest[0].id)}?tab=versions` : "#/models";
  };
  const button = (verb, { id }, onclick) =>
    h("button.quiet", { onclick, "aria-label": `${verb} ${id}`, "data-key": `${verb} ${id}` }, verb);
  const actions = (each) => [
    button("Promote", each, () => promote(each, versions, refresh)),
    button("Delete", each, () => askToDelete(each.id, [each], refresh, afterDeleting(each))),
  ];
  const title = ({ id }) => (id === current.id ? h("strong", id) : h("a", { href: modelLink(id) }, id));
  const columns = [
    { title: "Version", cell: (each) => [title(each), aliasTags(each.aliases)] },
    { title: "Result", cell: ({ metrics, lineage }) => headline(metrics, lineage.job_kind) ?? "–" },
    { title: "Published", style: ".number.hint.wide-only", cell: (each) => each.when },
    isAdmin() && { title: h("span.unseen", "Actions"), style: ".row-actions", cell: actions },
  ];
  const onclick = () => askToDelete(name, versions, refresh, "#/models");
  const whole = isAdmin() && h(".actions", h("button.danger", { onclick }, "Delete the model"));
  const body = h(".stack.version-list", table(columns.filter(Boolean), versions), whole);
  const caveat = "Each result is from its own job, with that job's data and starting model. To rank two, compare them.";
  return card("Versions", versions.length > 1 && caveat, body);
}

export function versionsPanel(current, refreshPage) {
  const aliases = region("div", (state) => aliasesCard(state, refreshPage));
  const list = region("div", (versions) => versionsCard(versions, current, refreshPage));

  async function refresh({ versions }) {
    aliases.show({ aliases: await readAliases(versions), published: versions.map(({ id }) => id) });
    list.show(versions.map((each) => ({ ...each, when: ago(each.created_at) })));
  }

  return { title: "Versions", element: h(".stack", aliases, list), refresh };
}
