// The small pieces that every page is made of.

import { fill, h, sentence } from "../dom.js";
import { pageAddress } from "../links.js";

export function pageHead(title, subtitle, ...actions) {
  return h(".page-head", h("div", h("h1", title), subtitle && h("p.subtitle", subtitle)), h(".actions", actions));
}

export function card(title, hint, ...children) {
  return h("section.card", h("header", h("h2", title), hint && h("p.hint", hint)), children);
}

export const emptyState = (title, advice, action) => h(".empty", h("h2", title), h("p", sentence(advice)), action);

/** `level` is info, warning or error. */
export const notice = (level, text) => h(`p.notice.${level}`, { role: level === "error" && "alert" }, sentence(text));

export function stat(label, value, detail) {
  return h(".stat", h(".stat-label", label), h(".stat-value", value), detail && h(".hint", detail));
}

/** Pairs of a name and a value. A pair without a value is left out. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** Each column is `{title, cell(row), style}`, where `style` is classes such as `.number.wide-only`. */
export function table(columns, rows) {
  const head = columns.map(({ title, style = "" }) => h(`th${style}`, { scope: "col" }, title));
  const line = (row) =>
    h(
      "tr",
      columns.map(({ cell, style = "" }) => h(`td${style}`, cell(row))),
    );
  return h(".table-frame", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** `options` is pairs of a value and its label. */
export function select(attributes, options) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

/** Text from a dataset or a model. */
export function quoted(text) {
  return text.trim() ? h("p.quoted", { dir: "auto" }, text) : h("p.quoted.hint", "(empty)");
}

/** Run what a button asks for, once at a time, and put any refusal into `outlet`. */
export async function attempt(button, outlet, action) {
  if (button.ariaBusy === "true") return;
  button.ariaBusy = "true";
  fill(outlet);
  try {
    await action();
  } catch (error) {
    fill(outlet, notice("error", error.message));
    if (error.status === undefined) reportError(error);
  } finally {
    button.ariaBusy = "false";
  }
}

/**
 * A dialog that stays open until `action` has succeeded, or the person has backed out. Closing it does not stop an
 * action that is under way, so it comes back if that fails. `leaveFor` replaces a page whose subject has gone.
 */
export function ask({ title, body, confirm, decline = "Back", destroys = false, action, leaveFor }) {
  if (document.querySelector("dialog[open]")) return;
  const [outlet, askedOn] = [h("div"), pageAddress()];
  const show = () => document.body.appendChild(dialog).showModal();

  async function act() {
    fill(back, "Close");
    try {
      await action();
    } catch (error) {
      // Its fields are named as the API knows them, and a dialog has too few for that to help.
      if (error.message.startsWith(`${error.param}: `)) error.message = error.message.slice(error.param.length + 2);
      if (!dialog.open && error.status !== 401) show();
      throw error;
    } finally {
      fill(back, decline);
    }
    dialog.close();
    if (leaveFor && pageAddress() === askedOn) location.replace(leaveFor);
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(event.submitter, outlet, act);
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, decline);
  const form = h(
    "form.stack",
    { onsubmit },
    h("h2", title),
    body,
    outlet,
    h(".actions", back, h(`button.primary${destroys ? ".danger" : ""}`, confirm)),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.open || dialog.remove() }, form);
  show();
}
