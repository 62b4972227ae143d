// Requests that were refused whole, so that none of their records was read.

import { badge, card, el, note, table } from "./dom.js";
import { moment } from "./format.js";

/** @param {string} title @param {Refusal[]} refusals Newest first. */
export function refusalsCard(title, refusals) {
  /** @type {Map<string, {latest: Refusal, count: number}>} */
  const kinds = new Map();
  for (const refusal of refusals) {
    const key = JSON.stringify([refusal.status, refusal.request, refusal.reason, refusal.node]);
    const kind = kinds.get(key) ?? { latest: refusal, count: 0 };
    kind.count += 1;
    kinds.set(key, kind);
  }
  const rows = [...kinds.values()].map(({ latest, count }) => [
    badge("bad", String(latest.status)),
    el("bdi", {}, latest.request || "unreadable"),
    el("bdi", {}, latest.reason),
    el("bdi", {}, latest.origin ?? latest.user_agent),
    el("bdi", {}, [moment(latest.time), latest.node].filter(Boolean).join(" · ")),
    String(count),
  ]);
  const columns = ["Status", "Request", "Reason", "Sender", "Latest", { number: "Times" }];
  return (
    rows.length > 0 &&
    card(
      title,
      note("None of their records was counted. These are the last 100, without their values."),
      table(title, columns, rows),
    )
  );
}
