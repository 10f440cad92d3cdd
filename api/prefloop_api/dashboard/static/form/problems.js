// Putting the server's objections beside the fields that they name.

import { h, sentence } from "../dom.js";

/** Each as `{param, message}`. A lone objection is the error itself, and may begin with its field's name. */
export function problemsOf({ message, param, problems }) {
  if (problems?.length) return problems;
  const [, field = param, rest = message] = /^([a-z_][\w.-]*): (.*)/s.exec(message) ?? [];
  return [{ param: field, message: rest }];
}

export function clearProblems(within) {
  for (const problem of within.querySelectorAll(".problem")) problem.remove();
  for (const control of within.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

/** The field's own element or, where the form has none, that of the nearest section around it. */
function nearest(within, field) {
  if (!field) return null;
  const own = within.querySelector(`[data-field="${CSS.escape(field)}"]`);
  return own ?? nearest(within, field.split(".").slice(0, -1).join("."));
}

/** Returns the objections that belong to no field, as one text. */
export function markProblems(within, problems) {
  const unplaced = [];
  for (const { param, message } of problems) {
    const element = nearest(within, param);
    const text = element?.dataset.field === param || !param ? message : `${param}: ${message}`;
    if (!element) {
      unplaced.push(text);
      continue;
    }
    const problem = h("p.problem", { role: "alert" }, sentence(text));
    (element.matches(".field") ? element.lastElementChild : element).prepend(problem);
    element.querySelector("input, select, textarea")?.setAttribute("aria-invalid", "true");
    for (let around = element; (around = around.parentElement.closest("details"));) around.open = true;
  }
  return unplaced.join(" ");
}

export function focusProblem(within) {
  within.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
  within.querySelector(".problem")?.scrollIntoView({ block: "center" });
}

/** Marks all of a refusal's fields, and focuses the first. Returns the objections that belong to no field. */
export function showProblems(within, error) {
  const unplaced = markProblems(within, problemsOf(error));
  focusProblem(within);
  return unplaced;
}
