// Putting the server's objections beside the fields that they name.

import { h, sentence } from "../dom.js";

// The server joins several objections as "a.b: Sentence. c.d: Sentence."
const NEXT_PROBLEM = /(?<=[.?]) (?=[a-z_]+(?:\.[\w-]+)*: )/;

export function clearProblems(within) {
  for (const problem of within.querySelectorAll(".problem")) problem.remove();
  for (const control of within.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

export const fieldElement = (within, field) => within.querySelector(`[data-field="${CSS.escape(field)}"]`);

/** The field's own element or, where the form has none, that of the nearest section around it. */
function nearest(within, field) {
  return field ? (fieldElement(within, field) ?? nearest(within, field.split(".").slice(0, -1).join("."))) : null;
}

/** Focuses the first field at fault. Returns the objections that belong to no field. */
export function showProblems(within, { message, param }) {
  const unplaced = [];
  for (const text of message.split(NEXT_PROBLEM)) {
    const [, field = param, rest = text] = /^([a-z_][\w.-]*): (.*)/s.exec(text) ?? [];
    const element = nearest(within, field);
    if (!element) {
      unplaced.push(text);
      continue;
    }
    const problem = h("p.problem", { role: "alert" }, sentence(element.dataset.field === field ? rest : text));
    (element.matches(".field") ? element.lastElementChild : element).prepend(problem);
    element.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
    for (let around = element; (around = around.parentElement.closest("details"));) around.open = true;
  }
  within.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
  within.querySelector(".problem")?.scrollIntoView({ block: "center" });
  return unplaced.join(" ");
}
