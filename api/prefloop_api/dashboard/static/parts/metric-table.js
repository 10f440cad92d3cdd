// Metrics side by side, one row for each name.

import { h } from "../dom.js";
import { metric } from "../format.js";
import { table } from "./basics.js";

const START = "start_";

/** A result's figures, and apart from them the starting model's, under the same names. */
export function splitResult(metrics) {
  const entries = Object.entries(metrics);
  const start = entries
    .filter(([name]) => name.startsWith(START))
    .map(([name, value]) => [name.slice(START.length), value]);
  return {
    start: Object.fromEntries(start),
    final: Object.fromEntries(entries.filter(([name]) => !name.startsWith(START))),
  };
}

export function resultTable(metrics) {
  const { start, final } = splitResult(metrics);
  const before = Object.keys(start).length ? [{ title: "At the start", metrics: start }] : [];
  return metricTable([...before, { title: "Result", metrics: final }]);
}

/** Each column is `{title, metrics}`. */
export function metricTable(columns) {
  const names = [...new Set(columns.flatMap(({ metrics }) => Object.keys(metrics)))].sort();
  const values = columns.map(({ title, metrics }) => ({
    title,
    style: ".number",
    cell: (name) => metric(name, metrics[name]),
  }));
  return table([{ title: "Metric", cell: (name) => h("span.mono", name) }, ...values], names);
}
