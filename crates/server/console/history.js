// Rates and latencies, from the differences between one status and the next.

/** Half an hour of polls. */
const SAMPLES_MAX = 900;
/** A shorter span gives a noisy rate. */
const SPAN_SECONDS_MIN = 1;

/** @typedef {{time: number, accepted: number | null, rejected: number | null, p50: number | null, p99: number | null}} Sample */

/** @type {Sample[]} */
export const samples = [];
/** @type {{time: number, status: Status} | undefined} */
let last;

/** @param {Status} status @param {"accepted" | "rejected"} name */
export function total(status, name) {
  return Object.values(status.streams).reduce((sum, stream) => sum + stream[name], 0);
}

/** @param {Status} status @param {number} time Unix seconds. */
export function record(status, time) {
  if (last && time - last.time < SPAN_SECONDS_MIN) return;
  if (last) samples.push(between(last.status, status, time - last.time, time));
  if (samples.length > SAMPLES_MAX) samples.shift();
  last = { time, status };
}

/** @param {Status} before @param {Status} after @param {number} span @param {number} time @returns {Sample} */
function between(before, after, span, time) {
  const accepted = total(after, "accepted") - total(before, "accepted");
  const rejected = total(after, "rejected") - total(before, "rejected");
  const isSameRun =
    after.uptime_seconds >= before.uptime_seconds && after.cluster?.node === before.cluster?.node;
  if (!isSameRun || accepted < 0 || rejected < 0)
    return { time, accepted: null, rejected: null, p50: null, p99: null };
  const [p50, p99] = [0.5, 0.99].map((share) =>
    quantile(before.reply_seconds, after.reply_seconds, share),
  );
  return { time, accepted: accepted / span, rejected: rejected / span, p50, p99 };
}

/**
 * Of the replies between two readings, taken to be spread evenly within each bucket.
 * @param {Histogram | undefined} before @param {Histogram | undefined} after @param {number} share
 */
export function quantile(before, after, share) {
  if (!before || !after || after.count <= before.count) return null;
  const rank = share * (after.count - before.count);
  let [lower, below] = [0, 0];
  for (const [index, [upper, count]] of after.buckets.entries()) {
    if (!Number.isFinite(upper)) break;
    const within = count - (before.buckets[index]?.[1] ?? 0);
    if (within >= rank) return lower + ((upper - lower) * (rank - below)) / (within - below);
    [lower, below] = [upper, within];
  }
  return lower;
}
