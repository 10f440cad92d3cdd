// The objections to a draft that still stand. Each lasts until its own field changes.

import { valueAt } from "./draft.js";
import { clearProblems, focusProblem, markProblems, problemsOf } from "./problems.js";

const valueText = (draft, field) => JSON.stringify(valueAt(draft, field ?? ""));

export function marksIn(root) {
  let marks = [];

  function draw() {
    clearProblems(root);
    return markProblems(root, marks);
  }

  return {
    /** Returns the objections that belong to no field. */
    show(error, draft) {
      marks = problemsOf(error).map(({ param, message }) => {
        const value = valueText(draft, param);
        return { param, value, message: value === '""' ? "This is still empty." : message };
      });
      const unplaced = draw();
      focusProblem(root);
      return unplaced;
    },
    /** After an edit. Unless the form was drawn anew, what stands is left alone, or it would be read out again. */
    update(draft, isRedrawn) {
      const before = marks.length;
      marks = marks.filter(({ param, value }) => valueText(draft, param) === value);
      if (isRedrawn || marks.length < before) draw();
    },
    /** Those at or under `field`, or all. */
    drop(field) {
      marks = marks.filter(({ param }) => field && !`${param}.`.startsWith(`${field}.`));
      draw();
    },
    /** They follow their items when the list at `field` is spliced. */
    splice(field, start, removed, added) {
      marks = marks.flatMap((mark) => {
        const [, index, rest] =
          (mark.param?.startsWith(field) && /^\.(\d+)(.*)/.exec(mark.param.slice(field.length))) || [];
        if (index === undefined || index < start) return mark;
        return index < start + removed ? [] : { ...mark, param: `${field}.${index - removed + added}${rest}` };
      });
    },
  };
}
