// A chart of curves over steps. Plotly is given numbers only: it reads names as markup, so the legend is ours.

import { fill, h, sentence } from "../dom.js";
import { count, isShare, metric } from "../format.js";

const SMOOTH_FROM_POINTS = 30;
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: "autosize", showAxisDragHandles: false };

let library;

/** It is large, so pages without a chart do without it. */
function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = null;
      reject(new Error("The chart library did not load. Reload the page."));
    };
    document.head.append(
      h("script", { src: "dashboard/static/plotly.min.js", onload: () => resolve(window.Plotly), onerror }),
    );
  });
  return library;
}

/** A centred mean, so that the trend does not lag behind the points. */
function smoothed(values) {
  const reach = Math.ceil(values.length / 25);
  return values.map((_, index) => {
    const near = values.slice(Math.max(0, index - reach), index + reach + 1);
    return near.reduce((sum, value) => sum + value) / near.length;
  });
}

function traces({ steps, values, band, dashed, name }, colour) {
  const base = { type: "scatter", x: steps, y: values, mode: "lines", hoverinfo: "none" };
  const line = { color: colour, width: dashed ? 1.5 : 2, dash: dashed ? "4px,4px" : "solid" };
  const faint = (alpha) => colour.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
  const behind = { ...base, hoverinfo: "skip", line: { width: 0 } };
  const under = band
    ? [
        { ...behind, y: band.low },
        { ...behind, y: band.high, fill: "tonexty", fillcolor: faint(0.12) },
      ]
    : [];
  if (name.startsWith("train/") && values.length >= SMOOTH_FROM_POINTS && new Set(values).size > 1) {
    return [
      { ...base, line: { color: faint(0.25), width: 1 } },
      { ...behind, y: smoothed(values), line },
    ];
  }
  const dotted = values.length === 1 || (name.startsWith("eval/") && !dashed && values.length <= 40);
  return [...under, { ...base, line, mode: dotted ? "lines+markers" : "lines", marker: { color: colour, size: 6 } }];
}

function layout(plot, series, lastStep, zoom) {
  const { color, borderTopColor: grid, fontFamily } = getComputedStyle(plot);
  const last = Math.max(1, lastStep ?? 0, ...series.map(({ steps }) => steps.at(-1)));
  const spike = { showspikes: true, spikemode: "across", spikethickness: -1, spikedash: "solid", spikecolor: color };
  return {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 44, r: 8, t: 8, b: 24, pad: 4 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { color, family: fontFamily, size: 11 },
    showlegend: false,
    hovermode: "x",
    hoverdistance: -1,
    xaxis: {
      range: zoom ? [...zoom] : [-0.015 * last, 1.015 * last],
      showgrid: false,
      zeroline: false,
      nticks: 7,
      dtick: (zoom ? zoom[1] - zoom[0] : last) < 7 ? 1 : null,
      ...spike,
    },
    yaxis: {
      gridcolor: grid,
      zerolinecolor: grid,
      fixedrange: true,
      rangemode: new Set(series.flatMap(({ values }) => values)).size === 1 ? "tozero" : "normal",
      automargin: true,
      nticks: 8,
      tickformat: series.every(({ name }) => isShare(name)) ? ".1~%" : ".4~g",
    },
  };
}

function nearest(steps, step) {
  const distances = steps.map((each) => Math.abs(each - step));
  return distances.indexOf(Math.min(...distances));
}

export const swatch = ({ colour, dashed }) => h(`span.swatch.colour-${colour}${dashed ? ".dashed" : ""}`);

const allSteps = (series) => [...new Set(series.flatMap(({ steps }) => steps))].sort((a, b) => a - b);

/** A curve's value at the step nearest to this one, or its last. */
function valueAt({ steps, values }, step) {
  if (step === null) return values.at(-1);
  if (step > steps.at(-1)) return null;
  return values[nearest(steps, step)];
}

/**
 * A figure with `show(series, lastStep)`. Each series is `{name, label, colour, steps, values, band?, dashed?}`, where
 * `name` is the metric's and `colour` counts from 0. The legend gives the values under the pointer, or the last ones.
 */
export function chart(title, hint, signal) {
  const legend = h("ul.legend");
  const position = h("span.hint.position");
  const unzoom = h("button.quiet.unzoom", { hidden: true, onclick: () => zoomTo(null) }, "Reset the zoom");
  const plot = h(".plot", {
    tabindex: 0,
    role: "img",
    "aria-label": `${title}. The arrow keys read its values.`,
    onkeydown,
  });
  const figure = h(
    "figure.card.chart",
    h("figcaption", h("h2", title), position, unzoom, hint && h("p.hint", sentence(hint))),
    legend,
    plot,
  );
  let [series, lastStep, step, signature, zoom] = [[], null, null, "", null];

  /** The range is kept here, since Plotly gives up its own when the axis is told to grow. */
  function zoomTo(range) {
    zoom = range;
    if (!range && document.activeElement === unzoom) plot.focus();
    unzoom.hidden = !range;
    draw();
  }

  function onRelayout(change) {
    if ("xaxis.range[0]" in change) zoomTo([change["xaxis.range[0]"], change["xaxis.range[1]"]]);
    else if (change["xaxis.autorange"]) zoomTo(null);
  }

  function read(at) {
    step = at;
    position.textContent = at === null ? "" : `step ${count(at)}`;
    const entry = (each) => h("li", swatch(each), h("span", each.label), h("b", metric(each.name, valueAt(each, at))));
    fill(legend, series.map(entry));
  }

  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    event.preventDefault();
    const steps = allSteps(series);
    read(steps[step === null ? steps.length - 1 : steps.indexOf(step) + move] ?? step);
  }

  async function draw() {
    const plotly = await loadPlotly().catch((error) => void (position.textContent = error.message));
    if (!plotly || signal.aborted || !plot.clientWidth || !series.length) return;
    const colours = [...legend.querySelectorAll(".swatch")].map((each) => getComputedStyle(each).color);
    const isNew = !plot.on;
    const data = series.flatMap((each, index) => traces(each, colours[index]));
    // Dragging zooms, except where it is how a finger scrolls the page.
    const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
    plotly.react(plot, data, { ...layout(plot, series, lastStep, zoom), dragmode }, CONFIG);
    if (!isNew) return;
    read(step); // in place of any word that the library did not load
    plot.on("plotly_hover", ({ xvals }) => read(allSteps(series)[nearest(allSteps(series), xvals[0])]));
    plot.on("plotly_relayout", onRelayout);
  }

  const sizes = new ResizeObserver(draw);
  sizes.observe(plot);
  for (const leaving of ["pointerleave", "blur"]) plot.addEventListener(leaving, () => read(null));
  for (const change of ["themechange", "serverback"]) addEventListener(change, draw, { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    window.Plotly?.purge(plot);
  });

  figure.show = (...latest) => {
    if (signature === JSON.stringify(latest)) return;
    [series, lastStep] = latest;
    signature = JSON.stringify(latest);
    read(step);
    draw();
  };
  return figure;
}
