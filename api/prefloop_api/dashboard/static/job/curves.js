// From a job's metrics to the lines of its charts.

const both = (name) => [
  { name: `eval/${name}`, label: "Held out", colour: 0 },
  { name: `train/${name}`, label: "Training", colour: 1 },
];

/** A chart for each metric that `charts` leave out. */
export function otherCharts(charts, names) {
  const drawn = new Set(charts.flatMap(({ lines }) => lines.map(({ name }) => name)));
  const others = names.filter((name) => !drawn.has(name) && !/_(low|high)$/.test(name));
  const metrics = new Set(others.map((name) => name.slice(name.indexOf("/") + 1)));
  return [...metrics].sort().map((name) => ({ title: name, lines: both(name) }));
}

/** The lines that have points, with their intervals. `curves` maps names to the API's series. */
export function seriesOf(lines, curves) {
  return lines
    .filter(({ name }) => curves.has(name))
    .map((line) => {
      const [{ steps, values }, low, high] = ["", "_low", "_high"].map((ending) => curves.get(line.name + ending));
      const hasBand = [low, high].every((edge) => edge?.values.length === values.length);
      return { ...line, steps, values, band: hasBand ? { low: low.values, high: high.values } : null };
    });
}
