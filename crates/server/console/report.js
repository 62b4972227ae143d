// Reads one report of a rollup: its top keys, its totals in each window, and its rows as CSV.
//
// The table is read first, and fixes the period for the other two. They pass its keys as `per`, so
// a filter on a measure picks the same groups in all three.

import { call, step } from "./api.js";
import { el } from "./dom.js";
import { exact, moment, secondsOf } from "./format.js";

/** No key can have this name. */
export const EVERY_KEY = "_all";
export const TOP_KEYS = 20;
/** Over 30 days of one-minute windows. */
const POINTS_MAX = 50_000;
const CSV_ROWS_MAX = 1_000_000;
/** A report is read again if its oldest window expires between the table and the chart. */
const READS_MAX = 3;

/** @typedef {{rollup: Rollup, measure: Rollup["measures"][number], by: string, range: string, where: string}} Choice */
/** @typedef {{choice: Choice, askedFrom: string | null, leaders: Rows, series: Rows}} Report */

/** @param {Choice} choice */
export function keysOf({ rollup, by }) {
  return by === EVERY_KEY ? rollup.keys.map((key) => key.name) : [by];
}

/** @param {Choice} choice @param {Record<string, string>} parameters @param {AbortSignal} [signal] */
function ask({ rollup, where }, parameters, signal) {
  const query = new URLSearchParams({ where, ...parameters });
  return call("GET", `rollups/${step(rollup.name)}?${query}`, undefined, undefined, signal);
}

/**
 * The parameters that select the rows behind a table. Sliding windows are read as their steps, so
 * that the chart and the file add up to the table.
 * @param {Choice} choice @param {Rows} leaders
 */
function sameRowsAs(choice, { from, to }) {
  const { every } = choice.rollup;
  return { from, to, per: keysOf(choice).join(), ...(every ? { step: every } : {}) };
}

/**
 * The queries go one after the other, so that a tab takes only one of the server's few turns.
 * @param {Choice} choice @param {AbortSignal} [signal] @returns {Promise<Report>}
 */
export async function read(choice, signal) {
  const forTable = {
    from: choice.range === "all" ? "" : `-${choice.range}`,
    by: keysOf(choice).join(),
    order: `${choice.measure.name} desc`,
    limit: String(TOP_KEYS),
    // The page says what an answer lacks. A saved file could not, so that is whole or fails.
    partial: "true",
  };
  const forChart = {
    by: "window_start",
    order: "-window_start",
    limit: String(POINTS_MAX),
    partial: "true",
  };
  for (let reads = 1; ; reads += 1) {
    const reply = await ask(choice, forTable, signal);
    /** @type {Rows} */
    const leaders = await reply.json();
    const chartReply = await ask(choice, { ...sameRowsAs(choice, leaders), ...forChart }, signal);
    /** @type {Rows} */
    const series = await chartReply.json();
    if (series.from === leaders.from || reads === READS_MAX)
      return { choice, askedFrom: reply.headers.get("Bidtally-Asked-From"), leaders, series };
  }
}

/** The report's period, on its rollup's clock. @param {Report} report */
export function periodOf({ choice: { rollup }, leaders: { from, to } }) {
  if (from === to) return "no window";
  return `${moment(from, rollup.timezone)} to ${moment(to, rollup.timezone)}`;
}

/** A sentence for each way in which a report has less than its controls ask for. @param {Report} report */
export function shortfalls({ choice: { rollup }, askedFrom, leaders, series }) {
  /** @param {Row[string]} time */
  const local = (time) => moment(String(time), rollup.timezone);
  const completeFrom = Date.parse(leaders.complete_from);
  const isCut = completeFrom > 0 && Date.parse(askedFrom ?? leaders.from) < completeFrom;
  const cause =
    rollup.retain === "forever"
      ? "Earlier windows may lack events."
      : `Earlier windows are past its retain of ${rollup.retain}, or may lack events.`;
  return [
    isCut &&
      `This is not the whole range: the rollup is complete only from ${local(leaders.complete_from)}. ${cause}`,
    ...new Set([leaders, series].flatMap(clusterGaps)),
    series.truncated
      ? `The chart has only the latest ${exact(POINTS_MAX)} windows, from ${local(series.rows[POINTS_MAX - 1].window_start)}.`
      : series.from !== leaders.from &&
        `The chart starts at ${local(series.from)}, since earlier windows have just expired.`,
  ].filter((text) => typeof text === "string");
}

/** @param {Rows} answer */
function clusterGaps({ missing_parts, behind_parts, waiting_for }) {
  const lists = {
    "partitions did not answer": missing_parts,
    "partitions are behind": behind_parts,
    "edges are silent": waiting_for,
  };
  return Object.entries(lists)
    .filter(([, names]) => names.length)
    .map(([what, names]) => `Incomplete, since these ${what}: ${names.join(", ")}`);
}

/**
 * The chart's points, over the whole period. A window with no rows counts as zero, or for an
 * average or an extreme, as a gap.
 * @param {Report} report
 */
export function points({ choice: { rollup, measure }, series }) {
  if (series.rows.length === 0) return { times: [], values: [] };
  const length = secondsOf(rollup.every ?? rollup.window);
  const filler = /count|sum/.test(measure.function) ? 0 : null;
  /** @param {Row[string]} time */
  const seconds = (time) => Date.parse(String(time)) / 1000;
  /** @type {Map<number, number | null>} */
  const found = new Map();
  // What lies before the oldest row of a truncated answer is unknown, and not zero.
  let previous = series.truncated ? Infinity : seconds(series.from) - length;
  /** Days differ in length, so only a clear gap is one. @param {number} time */
  const fillUpTo = (time) => {
    if (time - previous > 1.5 * length) found.set(previous + length, filler);
    if (time - previous > 2.5 * length) found.set(time - length, filler);
    previous = time;
  };
  for (const row of series.rows.toReversed()) {
    const [time, value] = [seconds(row.window_start), Number(row[measure.name] ?? NaN)];
    fillUpTo(time);
    found.set(time, Number.isFinite(value) ? value : null);
  }
  fillUpTo(seconds(series.to));
  return { times: [...found.keys()], values: [...found.values()] };
}

/**
 * Saves the report's rows, and says what it saved. A link could not carry the token, so the file is
 * fetched first.
 * @param {Report} report
 */
export async function download(report) {
  const { choice, leaders } = report;
  const { name, timezone } = choice.rollup;
  const by = ["window_start", ...keysOf(choice)];
  const response = await ask(choice, {
    ...sameRowsAs(choice, leaders),
    by: by.join(),
    format: "csv",
    limit: String(CSV_ROWS_MAX),
  });
  if (response.headers.get("Bidtally-Truncated") === "true")
    throw new Error(`Over ${exact(CSV_ROWS_MAX)} rows match. Narrow the range or the filter.`);
  const missing = response.headers.get("Bidtally-Missing-Parts");
  if (missing)
    throw new Error(`Nothing was saved, since these partitions did not answer: ${missing}`);
  const href = URL.createObjectURL(await response.blob());
  el("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  const from = response.headers.get("Bidtally-From") ?? leaders.from;
  const period = periodOf({ ...report, leaders: { ...leaders, from } });
  const expiry =
    from === leaders.from
      ? ""
      : ` Windows before ${moment(from, timezone)} have expired since the table was read.`;
  return `Saved ${name}.csv, with a row for each ${by.join(", ")}. It covers ${period}.${expiry}`;
}
