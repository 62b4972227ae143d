// The page of a rollup: its controls, and the chart and the table that answer them.

import { get } from "./api.js";
import { timeChart } from "./chart.js";
import { address, bar, card, el, field, note, problem, select, table, update } from "./dom.js";
import { compact, exact, messageOf, secondsOf } from "./format.js";
import {
  EVERY_KEY,
  TOP_KEYS,
  download,
  keysOf,
  periodOf,
  points,
  read,
  shortfalls,
} from "./report.js";

const RANGES = [
  ["5m", "Last 5 minutes"],
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["all", "All retained"],
];
const DEFAULT_WINDOWS_MIN = 48;
const NOTHING = "No rows in this range";

/** @typedef {import("./report.js").Choice} Choice */
/** @typedef {import("./report.js").Report} Report */

/** @param {URLSearchParams} query @param {() => void} reload @returns {Page} */
export function rollupsPage(query, reload) {
  const form = el("form", { class: "controls", submit: apply, change: apply, input: show });
  const [saved, waiting] = [el("div", { role: "status" }), el("div", { role: "status" })];
  const [warnings, period, top, heading] = [el("div"), el("div"), el("div"), el("h2")];
  const chart = timeChart(
    "The measure in each window",
    [{ label: "value", colour: "accent" }],
    compact,
  );
  const results = el(
    "div",
    { class: "stack", hidden: true },
    warnings,
    period,
    el(
      "section",
      { class: "card" },
      heading,
      chart.node,
      note("A window that is still open is only partly counted."),
    ),
    card("Top keys", top),
  );
  /** @type {Rollup[] | undefined} */
  let rollups;
  /** What the controls said when they were last applied. @type {Choice} */
  let choice;
  /** The answer to `choice`, once there is one. @type {Report | "failed" | undefined} */
  let report;
  /** It is aborted when `choice` is replaced, which ends the reads of the old one. */
  let reading = new AbortController();

  function controls() {
    return Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]),
    );
  }

  function isApplied() {
    const { name, measure, by, range, where } = controls();
    return (
      name === choice.rollup.name &&
      measure === choice.measure.name &&
      by === choice.by &&
      range === choice.range &&
      where === choice.where
    );
  }

  /** @param {Event} event */
  function apply(event) {
    event.preventDefault();
    if (!isApplied()) {
      const values = controls();
      const isAnother = values.name !== choice.rollup.name;
      const wanted = isAnother ? { name: values.name } : values;
      history.replaceState(null, "", address("rollups", wanted));
      reading.abort();
      reading = new AbortController();
      choice = choose(rollups ?? [], new URLSearchParams(wanted));
      report = undefined;
      if (isAnother) {
        showControls();
        form.querySelector("select")?.focus();
      }
      update(saved);
      show();
    }
    reload();
  }

  /** Figures are on the page only while they answer what the controls say. */
  function show() {
    const isEdited = !isApplied();
    results.hidden = isEdited || typeof report !== "object";
    saved.hidden = isEdited;
    if (isEdited) update(waiting, note("Press Enter or Apply to see this report."));
    else if (report === "failed") update(waiting, note("This report could not be read."));
    else update(waiting, !report && note("Loading…"));
  }

  /** @param {Report} fresh */
  function draw(fresh) {
    const { choice: asked, leaders } = fresh;
    report = fresh;
    show();
    update(warnings, ...shortfalls(fresh).map(problem));
    const isWider = Date.parse(leaders.from) < Date.parse(fresh.askedFrom ?? leaders.from);
    const { window: length, every } = asked.rollup;
    const unit = every ? `${every} step` : `${length} window`;
    const cause = isWider ? `, since a ${unit} is never split` : "";
    update(period, note(`This report covers ${periodOf(fresh)}${cause}.`));
    update(heading, `${asked.measure.name} per ${unit}`);
    const { times, values } = points(fresh);
    chart.rename(asked.measure.name);
    chart.setPeriod(leaders.from, leaders.to, asked.rollup.timezone);
    chart.show(times, [values], NOTHING);
    const rest = `These are the top ${TOP_KEYS}. The chart and the download also have the rest.`;
    update(top, topKeys(asked, leaders.rows), leaders.truncated && note(rest));
  }

  /** A click straight after a change of the controls comes before their report does. */
  async function save() {
    const asked = choice;
    try {
      const source = typeof report === "object" ? report : await read(asked);
      const text = await download(source);
      if (asked === choice) update(saved, note(text));
    } catch (error) {
      update(saved, problem(`The download of ${asked.rollup.name} failed. ${messageOf(error)}`));
    }
  }

  function showControls() {
    const { rollup, measure, by, range, where } = choice;
    const example = `${rollup.keys[0]?.name ?? measure.name} IS NOT NULL`;
    form.replaceChildren(
      field(
        "Rollup",
        select(
          "name",
          (rollups ?? []).map((one) => one.name),
          rollup.name,
        ),
      ),
      field(
        "Measure",
        select(
          "measure",
          rollup.measures.map((one) => one.name),
          measure.name,
        ),
      ),
      field(
        "Group by",
        select("by", [...rollup.keys.map((key) => key.name), [EVERY_KEY, "every key"]], by),
      ),
      field("Range", select("range", RANGES, range)),
      field(
        "Filter (SQL)",
        el("input", {
          name: "where",
          value: where,
          placeholder: example,
          spellcheck: "false",
          autocapitalize: "off",
        }),
      ),
      el("button", { class: "primary" }, "Apply"),
      el("button", { type: "button", click: save }, "Download CSV"),
    );
  }

  return {
    title: "Rollups",
    nodes: [el("div", { class: "title" }, el("h1", {}, "Rollups")), form, saved, waiting, results],
    restMs: 3000,
    async refresh() {
      if (!rollups) {
        rollups = /** @type {Rollup[]} */ ((await get("rollups")).rollups);
        if (rollups.length === 0) return update(waiting, note("The config has no rollup."));
        choice = choose(rollups, query);
        showControls();
        show();
      }
      if (rollups.length === 0) return;
      const { signal } = reading;
      try {
        const fresh = await read(choice, signal);
        if (!signal.aborted) draw(fresh);
      } catch (error) {
        if (signal.aborted) return;
        report = "failed";
        show();
        throw error;
      }
    },
    close() {
      reading.abort();
      chart.close();
    },
  };
}

/** What the address asks for, with defaults for the rest. @param {Rollup[]} rollups @param {URLSearchParams} query @returns {Choice} */
function choose(rollups, query) {
  const rollup = rollups.find(({ name }) => name === query.get("name")) ?? rollups[0];
  const groups = [...rollup.keys.map((key) => key.name), EVERY_KEY];
  const ranges = RANGES.map(([value]) => value);
  const roomy = ranges.find(
    (range) => secondsOf(range) >= DEFAULT_WINDOWS_MIN * secondsOf(rollup.every ?? rollup.window),
  );
  const isRetained =
    rollup.retain === "forever" || secondsOf(roomy ?? "") <= secondsOf(rollup.retain);
  return {
    rollup,
    measure:
      rollup.measures.find(({ name }) => name === query.get("measure")) ?? rollup.measures[0],
    by: groups.find((name) => name === query.get("by")) ?? EVERY_KEY,
    range:
      ranges.find((range) => range === query.get("range")) ?? (roomy && isRetained ? roomy : "all"),
    // A text box drops line breaks, so a filter that kept them would never look applied.
    where: (query.get("where") ?? "").replace(/[\r\n]+/g, " ").trim(),
  };
}

/** @param {Choice} choice @param {Row[]} rows */
function topKeys(choice, rows) {
  const [keys, { measures }, { name }] = [keysOf(choice), choice.rollup, choice.measure];
  /** @param {Row[string]} value @param {boolean} isNumber */
  const cell = (value, isNumber) => {
    if (value === null || value === "")
      return el("i", { class: "note" }, value === null ? "NULL" : "empty");
    return isNumber ? exact(value) : el("bdi", {}, String(value));
  };
  const cells = rows.map((row) => [
    ...keys.map((key) => cell(row[key], false)),
    bar(`${name} beside the largest`, Number(row[name]) || 0, Number(rows[0][name])),
    ...measures.map((measure) =>
      cell(row[measure.name], ["uint", "int", "decimal"].includes(measure.type)),
    ),
  ]);
  return table(
    "Top keys",
    [...keys, `By ${name}`, ...measures.map((measure) => ({ number: measure.name }))],
    cells,
    `${NOTHING}.`,
  );
}
