// A rollup over time, its top keys, and its rows as CSV.

import { call, get, step } from "./api.js";
import { timeChart } from "./chart.js";
import { address, bar, card, el, field, note, problem, select, table, update } from "./dom.js";
import { compact, exact, messageOf, secondsOf } from "./format.js";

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
const POINTS_MAX = 5000;
const TOP_KEYS = 20;
const CSV_ROWS_MAX = 1_000_000;
/** No key can have this name. */
const EVERY_KEY = "_all";
const NOTHING = "No rows in this range";

/** @typedef {{rollup: Rollup, measure: Rollup["measures"][number], by: string, range: string, where: string}} Choice */

/** @param {URLSearchParams} query @param {() => void} reload @returns {Page} */
export function rollupsPage(query, reload) {
  const form = el("form", { class: "controls", submit: apply, change: apply });
  const [warnings, saved, top, heading] = [
    el("div"),
    el("div", { role: "status" }),
    el("div"),
    el("h2", {}, "Over time"),
  ];
  const chart = timeChart(
    "The measure in each window",
    [{ label: "value", colour: "accent" }],
    compact,
  );
  const results = el(
    "div",
    { class: "stack" },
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
  /** @type {Choice} */
  let choice;

  /** @param {Event} event */
  function apply(event) {
    event.preventDefault();
    const values = Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, String(value)]),
    );
    const isAnother = values.name !== choice.rollup.name;
    const wanted = isAnother ? { name: values.name } : values;
    history.replaceState(null, "", address("rollups", wanted));
    choice = choose(rollups ?? [], new URLSearchParams(wanted));
    if (isAnother) {
      showControls();
      form.querySelector("select")?.focus();
    }
    update(saved);
    reload();
  }

  function showControls() {
    const { rollup, measure, by, range, where } = choice;
    const example = `${rollup.keys[0]?.name ?? measure.name} IS NOT NULL`;
    const save = () =>
      download(choice).then(
        (text) => update(saved, note(text)),
        (error) => update(saved, problem(messageOf(error))),
      );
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
    nodes: [el("div", { class: "title" }, el("h1", {}, "Rollups")), form, saved, warnings, results],
    restMs: 3000,
    async refresh() {
      if (!rollups) {
        rollups = /** @type {Rollup[]} */ ((await get("rollups")).rollups);
        if (rollups.length === 0) return results.replaceChildren(note("The config has no rollup."));
        choice = choose(rollups, query);
        showControls();
      }
      if (rollups.length === 0) return;
      const asked = choice;
      const [series, leaders] = await read(asked).catch((error) => {
        // The last answer would pass for this question's.
        results.hidden = true;
        throw error;
      });
      if (asked !== choice) return;
      results.hidden = false;
      update(heading, `${asked.measure.name} per ${asked.rollup.window} window`);
      const { times, values } = points(asked, series.rows);
      chart.rename(asked.measure.name);
      chart.show(times, [values], NOTHING);
      update(top, topKeys(asked, leaders.rows));
      const cut =
        series.truncated && note(`The chart has only the latest ${exact(POINTS_MAX)} windows.`);
      update(warnings, ...[...new Set([series, leaders].flatMap(gaps))].map(problem), cut);
    },
    close: chart.close,
  };
}

/** What the address asks for, with defaults for the rest. @param {Rollup[]} rollups @param {URLSearchParams} query @returns {Choice} */
function choose(rollups, query) {
  const rollup = rollups.find(({ name }) => name === query.get("name")) ?? rollups[0];
  const groups = [...rollup.keys.map((key) => key.name), EVERY_KEY];
  const ranges = RANGES.map(([value]) => value);
  const roomy = ranges.find(
    (range) => secondsOf(range) >= DEFAULT_WINDOWS_MIN * secondsOf(rollup.window),
  );
  return {
    rollup,
    measure:
      rollup.measures.find(({ name }) => name === query.get("measure")) ?? rollup.measures[0],
    by: groups.find((name) => name === query.get("by")) ?? EVERY_KEY,
    range: ranges.find((range) => range === query.get("range")) ?? roomy ?? "all",
    where: query.get("where") ?? "",
  };
}

/** @param {Choice} choice */
function keysOf({ rollup, by }) {
  return by === EVERY_KEY ? rollup.keys.map((key) => key.name) : [by];
}

/** @param {Choice} choice */
function filterOf({ range, where }) {
  return { from: range === "all" ? "" : `-${range}`, where: where.trim() };
}

/** One after the other, so that a tab takes only one of the server's few turns. @param {Choice} choice @returns {Promise<Rows[]>} */
async function read(choice) {
  const [path, filter] = [`rollups/${step(choice.rollup.name)}`, filterOf(choice)];
  return [
    await get(path, {
      ...filter,
      by: "window_start",
      order: "-window_start",
      limit: String(POINTS_MAX),
    }),
    await get(path, {
      ...filter,
      by: keysOf(choice).join(),
      order: `-${choice.measure.name}`,
      limit: String(TOP_KEYS),
    }),
  ];
}

/** @param {Rows} answer */
function gaps({ missing_parts, behind_parts, waiting_for }) {
  const lists = {
    "partitions did not answer": missing_parts,
    "partitions are behind": behind_parts,
    "edges are silent": waiting_for,
  };
  return Object.entries(lists)
    .filter(([, names]) => names.length)
    .map(([what, names]) => `Incomplete, since these ${what}: ${names.join(", ")}`);
}

/** A window with no rows counts as zero, or for an average or an extreme, as a gap. @param {Choice} choice @param {Row[]} rows Newest first. */
function points({ rollup, measure }, rows) {
  const [length, filler] = [
    secondsOf(rollup.window),
    /count|sum/.test(measure.function) ? 0 : null,
  ];
  /** @type {Map<number, number | null>} */
  const found = new Map();
  let previous = Infinity;
  for (const row of rows.toReversed()) {
    const time = Date.parse(String(row.window_start)) / 1000;
    // Days differ in length, so only a clear gap is one.
    if (time - previous > 1.5 * length) found.set(previous + length, filler);
    if (time - previous > 2.5 * length) found.set(time - length, filler);
    const value = Number(row[measure.name] ?? NaN);
    found.set(time, Number.isFinite(value) ? value : null);
    previous = time;
  }
  return { times: [...found.keys()], values: [...found.values()] };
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

/** A link could not carry the token, so the file is fetched first. @param {Choice} choice */
async function download(choice) {
  const { name } = choice.rollup;
  const by = ["window_start", ...keysOf(choice)];
  const query = new URLSearchParams({
    ...filterOf(choice),
    by: by.join(),
    format: "csv",
    limit: String(CSV_ROWS_MAX),
  });
  const response = await call("GET", `rollups/${step(name)}?${query}`);
  if (response.headers.get("Bidtally-Truncated") === "true")
    throw new Error(`Over ${exact(CSV_ROWS_MAX)} rows match. Narrow the range or the filter.`);
  const missing = response.headers.get("Bidtally-Missing-Parts");
  if (missing)
    throw new Error(`Nothing was saved, since these partitions did not answer: ${missing}`);
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Saved ${name}.csv, with a row for each ${by.join(", ")}.`;
}
