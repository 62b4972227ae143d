// A chart over time that follows its box's width and the colour scheme.

import { el } from "./dom.js";
import { NONE, moment } from "./format.js";

const HEIGHT_PX = 190;
const DAY_SECONDS = 86_400;

/** @param {string} name */
const colour = (name) => () =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @param {number} seconds @param {number} stepSeconds */
function tick(seconds, stepSeconds) {
  const text = moment(seconds * 1000);
  if (stepSeconds >= DAY_SECONDS || seconds % DAY_SECONDS === 0) return text.slice(5, 10);
  return text.slice(11, stepSeconds < 60 ? 19 : 16);
}

/**
 * @param {string} label For those who cannot see it.
 * @param {{label: string, colour: string}[]} lines
 * @param {(value: number) => string} format
 */
export function timeChart(label, lines, format) {
  const empty = el("p", { class: "note empty" });
  const node = el("div", { class: "chart", role: "img", "aria-label": label }, empty);
  const grid = { stroke: colour("line"), width: 1 };
  const axis = {
    stroke: colour("muted"),
    grid,
    ticks: { show: false },
    font: "11px system-ui, sans-serif",
  };
  /** @type {import("uplot").Options} */
  const options = {
    width: 300,
    height: HEIGHT_PX,
    padding: [10, 26, 0, 0],
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    cursor: { drag: { x: false, y: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - 20), last] },
      y: { range: (_, least, most) => [Math.min(least ?? 0, 0), most > 0 ? most * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 80,
        values: (_, ticks, _axis, _space, step) => ticks.map((at) => tick(at, step)),
      },
      { ...axis, size: 58, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      {
        label: "UTC",
        value: (plot, at) =>
          shown(at ?? plot.data[0].at(-1), (time) =>
            moment(time * 1000).slice(isToday(time) ? 11 : 5, 19),
          ),
      },
      ...lines.map((line, index) => ({
        label: line.label,
        stroke: colour(line.colour),
        fill: index === 0 ? () => `${colour(line.colour)()}22` : undefined,
        width: 2,
        points: {
          show: (/** @type {import("uplot")} */ plot) => plot.data[0].length < 12,
          fill: colour(line.colour),
        },
        // With no pointer on the chart, the legend gives the latest values.
        /** @type {import("uplot").Series.Value} */
        value: (plot, value, series, at) =>
          shown(at === null ? plot.data[series].at(-1) : value, format),
      })),
    ],
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], node);
  const sizes = new ResizeObserver(() =>
    plot.setSize({ width: node.clientWidth, height: HEIGHT_PX }),
  );
  sizes.observe(node);
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  const repaint = () => plot.redraw(false);
  scheme.addEventListener("change", repaint);
  return {
    node,
    /** @param {number[]} times Unix seconds. @param {(number | null)[][]} values @param {string} whenEmpty */
    show(times, values, whenEmpty) {
      empty.textContent = values.some((line) => line.some((value) => value !== null))
        ? ""
        : whenEmpty;
      plot.setData([times, ...values]);
    },
    /** Of the first line. @param {string} name */
    rename(name) {
      node.querySelectorAll(".u-label").item(1).textContent = name;
    },
    close() {
      sizes.disconnect();
      scheme.removeEventListener("change", repaint);
      plot.destroy();
    },
  };
}

/** @param {number | null | undefined} value @param {(value: number) => string} format */
function shown(value, format) {
  return typeof value === "number" ? format(value) : NONE;
}

/** In UTC. @param {number} seconds */
function isToday(seconds) {
  return Math.floor(seconds / DAY_SECONDS) === Math.floor(Date.now() / 1000 / DAY_SECONDS);
}
