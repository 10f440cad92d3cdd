// The few figures that say how a job or a model did.

import { metric, percent } from "../format.js";
import { KINDS } from "../kinds.js";
import { stat } from "./basics.js";

/** Those of the job's kind that `metrics` has. A model that does not name that kind gets the one that fits best. */
function known(metrics, kind) {
  const kinds = kind ? [KINDS[kind]] : Object.values(KINDS);
  const lists = kinds.map(({ figures }) => figures.filter(({ name }) => name in metrics));
  return lists.reduce((best, list) => (list.length > best.length ? list : best));
}

function remarkOn({ name, remark }, metrics) {
  const [low, high, start] = [`${name}_low`, `${name}_high`, `start_${name}`].map((each) => metrics[each]);
  if (low != null && high != null) return `95% interval ${percent(low)} to ${percent(high)}`;
  return remark ?? (start == null ? null : `from ${metric(name, start)} at the start`);
}

export function headlineStats(metrics, kind) {
  const tile = (figure) => stat(figure.label, metric(figure.name, metrics[figure.name]), remarkOn(figure, metrics));
  return known(metrics, kind).slice(0, 4).map(tile);
}

/** One figure in words, such as "Accuracy 71.2%". */
export function headline(metrics, kind) {
  const [figure] = known(metrics, kind);
  return figure ? `${figure.label} ${metric(figure.name, metrics[figure.name])}` : null;
}
