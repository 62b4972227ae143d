// A chart over time that follows its box's width and the colour scheme.

import { el } from "./dom.js";
import { NONE, knownZone, moment } from "./format.js";

const HEIGHT_PX = 190;
const DAY_SECONDS = 86_400;

/** @param {string} name */
const colour = (name) => () =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @param {number} seconds @param {number} stepSeconds @param {string} zone */
function tick(seconds, stepSeconds, zone) {
  const text = moment(seconds * 1000, zone);
  if (stepSeconds >= DAY_SECONDS || text.includes(" 00:00:00 ")) return text.slice(5, 10);
  return text.slice(11, stepSeconds < 60 ? 19 : 16);
}

/**
 * @param {string} label For those who cannot see it.
 * @param {{label: string, colour: string}[]} lines
 * @param {(value: number) => string} format
 */
export function timeChart(label, lines, format) {
  let zone = "UTC";
  /** The ends of the time axis, if they are not the first and last points. @type {[number, number] | undefined} */
  let span;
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
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone === "UTC" ? "Etc/UTC" : zone),
    cursor: { drag: { x: false, y: false } },
    scales: {
      x: { range: (_, first, last) => span ?? [Math.min(first, last - 20), last] },
      y: { range: (_, least, most) => [Math.min(least ?? 0, 0), most > 0 ? most * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 80,
        values: (_, ticks, _axis, _space, step) => ticks.map((at) => tick(at, step, zone)),
      },
      { ...axis, size: 58, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      {
        label: "UTC",
        value: (plot, at) =>
          shown(at ?? plot.data[0].at(-1), (time) =>
            moment(time * 1000, zone).slice(isToday(time, zone) ? 11 : 5, 19),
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
    /** Sets the time axis of the next `show`. @param {string} from RFC 3339. @param {string} to @param {string} name The zone. */
    setPeriod(from, to, name) {
      span = from === to ? undefined : [Date.parse(from) / 1000, Date.parse(to) / 1000];
      zone = knownZone(name);
      node.querySelectorAll(".u-label").item(0).textContent = zone;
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

/** @param {number} seconds @param {string} zone */
function isToday(seconds, zone) {
  return moment(seconds * 1000, zone).slice(0, 10) === moment(Date.now(), zone).slice(0, 10);
}
