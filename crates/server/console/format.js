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

/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = {
  year: "numeric",
  month: "2-digit",
  day: "2-digit",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};
/** A format for each zone, since making one is slow. @type {Map<string, Intl.DateTimeFormat>} */
const clocks = new Map();

/** The zone itself, or UTC if the browser's list of zones is too old to have it. @param {string} zone */
export function knownZone(zone) {
  try {
    if (!clocks.has(zone))
      clocks.set(zone, new Intl.DateTimeFormat("en", { ...CLOCK, timeZone: zone }));
    return zone;
  } catch {
    return knownZone("UTC");
  }
}

/**
 * Such as `2026-01-05 12:00:00 UTC`.
 * @param {string | number} time RFC 3339, or Unix milliseconds. @param {string} [zone]
 */
export function moment(time, zone = "UTC") {
  const known = knownZone(zone);
  const parts = clocks.get(known)?.formatToParts(new Date(time)) ?? [];
  const at = Object.fromEntries(parts.map(({ type, value }) => [type, value]));
  return `${at.year}-${at.month}-${at.day} ${at.hour}:${at.minute}:${at.second} ${known}`;
}

/** The seconds in a duration of the config, such as `5m`. @param {string} text */
export function secondsOf(text) {
  /** @type {Record<string, number>} */
  const units = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86_400, mo: 2_629_800 };
  return [...text.matchAll(/(\d+)(ms|mo|[smhd])/g)].reduce(
    (sum, [, count, unit]) => sum + Number(count) * units[unit],
    0,
  );
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
