// Figures as people read them.

export const NONE = "–";
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Groups a number's digits as text, so that none is lost. @param {string | number} number */
export function exact(number) {
  const [whole, fraction] = String(number).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

/** Every digit, and at least two places. @param {Money} amount */
export function money(amount) {
  const [whole, fraction = ""] = amount.split(".");
  return exact(`${whole}.${fraction.padEnd(2, "0")}`);
}

/** @param {number | null | undefined} number */
export function compact(number) {
  return typeof number === "number" ? COMPACT.format(number) : NONE;
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  if (part > 0 && part < whole / 1000) return "under 0.1%";
  return whole > 0 ? `${((100 * part) / whole).toFixed(1)}%` : NONE;
}

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (typeof seconds !== "number") return NONE;
  if (seconds > 0 && seconds < 1) return `${compact(seconds * 1000)} ms`;
  if (seconds < 120) return `${compact(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800
    ? `${Math.round(seconds / 3600)} h`
    : `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {string | number} time RFC 3339, or Unix milliseconds. */
export function moment(time) {
  return `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

/** The seconds in a duration of the config, such as `5m`. @param {string} text */
export function secondsOf(text) {
  /** @type {Record<string, number>} */
  const units = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86_400 };
  return [...text.matchAll(/(\d+)(ms|[smhd])/g)].reduce(
    (sum, [, count, unit]) => sum + Number(count) * units[unit],
    0,
  );
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
