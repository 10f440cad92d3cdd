// A collection's rows, newest first, or the one with a given line.

import { get, path, remove } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, count } from "../format.js";
import { remember } from "../links.js";
import { ask, attempt, card } from "../parts/basics.js";
import { judgedRow } from "../parts/judged-row.js";
import { isAdmin } from "../session.js";

const ROWS_AT_ONCE = 20;

/** Rows stay where they are while they are read, so `notice(changedAt)` only offers the newer ones. */
export function rowsCard(name, refreshPage) {
  const [list, outlet, none] = [h("ul.exchanges"), h("div"), h("p.hint")];
  const line = h("input", { type: "number", min: 1, max: 10 ** 15, placeholder: "Line", "aria-label": "Line" });
  const find = h("button", "Find");
  const more = h("button", { onclick: () => attempt(more, outlet, () => load(view)) }, "Show older rows");
  const newest = h("button", { onclick: () => choose(newest) }, "Show the newest rows");
  const change = h("span.hint", { role: "status" });
  let [view, changedAt] = [{}, null];

  function notice(time) {
    changedAt = time;
    const isStale = !view.line && view.changedAt !== changedAt;
    change.textContent = isStale ? "The collection has changed." : "";
    newest.hidden = !isStale && !view.line;
  }

  function takeBack(row, element) {
    const stays = "Earlier snapshots keep it, as do the models that were trained on them.";
    ask({
      title: `Take back line ${count(row.line)}?`,
      body: h("p", `Its text goes for good, and later jobs do not train on it. ${stays}`),
      confirm: "Take it back",
      destroys: true,
      async action() {
        await remove(path`v1/feedback/${name}/${row.id}`);
        fill(element, h("p.hint", `Line ${count(row.line)} was taken back.`));
        await refreshPage();
      },
    });
  }

  function item(row) {
    const button = { "aria-label": `Take back line ${row.line}`, onclick: () => takeBack(row, element) };
    const about = h("span.hint", `Line ${count(row.line)} · ${ago(row.created_at)}`);
    const element = judgedRow(row, [about, isAdmin() && h("button.quiet", button, "Take back")]);
    return element;
  }

  /** The answer for `wanted` is dropped once another view has been asked for. */
  async function load(wanted) {
    const query = { line: wanted.line, after: wanted.after, limit: ROWS_AT_ONCE, newest_first: true };
    const page = await get(path`v1/feedback/${name}`, query);
    if (wanted !== view) return;
    if (!query.after) fill(list);
    list.append(...page.data.map(item));
    view.after = page.data.at(-1)?.id;
    more.hidden = !page.has_more;
    const absence = view.line ? `There is no line ${view.line}. It may have been taken back.` : "It has no rows.";
    none.textContent = list.children.length ? "" : absence;
    notice(changedAt);
  }

  function show(wanted) {
    line.value = wanted ?? "";
    return load((view = { line: wanted, changedAt }));
  }

  function choose(button, wanted) {
    remember({ line: wanted });
    attempt(button, outlet, () => show(wanted));
  }

  function onsubmit(event) {
    event.preventDefault();
    choose(find, line.valueAsNumber || null);
  }

  const tools = h(".row-tools", h("form.actions", { onsubmit }, line, find), h(".actions", change, newest));
  const element = card("Rows", "Newest first.", h(".stack", tools, list, none, outlet, h(".actions", more)));
  return { element, show, notice };
}
