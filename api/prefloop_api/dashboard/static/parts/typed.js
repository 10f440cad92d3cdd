// Forms whose named controls are a draft.

import { randomId } from "../api.js";
import { fill, h } from "../dom.js";
import { draftStore } from "../drafts.js";
import { notice } from "./basics.js";

export const NO_ROOM = "The browser has no room to keep this much text. It will be lost if you leave the page.";

const property = (control) => (control.type === "checkbox" ? "checked" : "value");

/** A labelled control. The hint is no part of its name. */
export function labelled(label, control, hint) {
  return h(".field", h("label.field", h("span", label), control), hint && h("p.hint", hint));
}

function restore(control, value) {
  const isGone = control.options && ![...control.options].some((option) => option.value === value);
  if (isGone) control.append(h("option", { value }, `${value} (deleted)`));
  control[property(control)] = value;
}

/**
 * Fill in the controls in `within` from the draft `name`, and keep what is typed into them. `requestKey` changes only
 * when they do, so that the same request again, after a lost answer, makes nothing twice.
 */
export function keepTyped(within, name) {
  const [store, outlet] = [draftStore(name), h("div")];
  const controls = () => [...within.querySelectorAll("[name]")];
  const values = () => Object.fromEntries(controls().map((control) => [control.name, control[property(control)]]));
  const { values: kept = {}, requestKey = randomId() } = store.read() ?? {};
  // What has been typed since the request with `sentKey` went out is kept.
  const clear = (sentKey) => store.read()?.requestKey === sentKey && store.clear();
  const draft = { values, requestKey, clear };
  draft.save = () => {
    draft.requestKey = randomId();
    fill(outlet, !store.write({ values: values(), requestKey: draft.requestKey }) && notice("warning", NO_ROOM));
  };
  for (const control of controls()) {
    if (!Object.hasOwn(kept, control.name)) continue;
    restore(control, kept[control.name]);
    if (kept[control.name]) control.closest("details")?.setAttribute("open", "");
  }
  within.addEventListener("input", draft.save);
  within.append(outlet);
  return draft;
}
