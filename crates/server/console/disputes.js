// A campaign's disputed impressions, and the dialog that settles one.

import { call, get, step } from "./api.js";
import { AMOUNT, ask, newReference } from "./dialog.js";
import { address, button, card, el, field, note, table } from "./dom.js";
import { NONE, exact, moment, money } from "./format.js";

const PAGE_SIZE = "20";

/**
 * One page of them, or nothing if there are none.
 * @param {Campaign} campaign @param {string} currency @param {string | null} after
 * @param {() => void} reload
 */
export async function disputesCard({ id, totals }, currency, after, reload) {
  if (totals.disputed === 0) return null;
  const { disputes, next } = await readPage(id, after ?? "");
  const rows = disputes.map((dispute) => [
    el("bdi", {}, nameOf(dispute)),
    moment(dispute.time),
    money(dispute.price),
    dispute.bid ? money(dispute.bid) : NONE,
    button("Settle", nameOf(dispute), () => settle(id, dispute, currency, reload)),
  ]);
  const numbers = ["Billed CPM", "Bid", "Change"].map((number) => ({ number }));
  /** @param {string} text @param {string} disputes */
  const link = (text, disputes) => el("a", { href: address("campaigns", { id, disputes }) }, text);
  return card(
    `Disputed impressions: ${exact(totals.disputed)}`,
    note("Until it is settled, each is booked at its bid, or is unpriced if it had none."),
    table("Disputes", ["Auction", "Time", ...numbers], rows, "No more."),
    el(
      "p",
      { class: "buttons" },
      after ? link("First disputes", "") : null,
      next && link("Next disputes", next),
    ),
  );
}

/**
 * A page may be empty and yet have a next, where many have been settled.
 * @param {string} id @param {string} after
 * @returns {Promise<{disputes: Dispute[], next: string | null}>}
 */
async function readPage(id, after) {
  const page = await get(`campaigns/${step(id)}/disputes`, { limit: PAGE_SIZE, after });
  return page.disputes.length === 0 && page.next ? readPage(id, page.next) : page;
}

/** @param {Dispute} dispute */
function nameOf({ auction, exchange }) {
  return exchange ? `${auction} at ${exchange}` : auction;
}

/** @param {string} campaign @param {Dispute} dispute @param {string} currency @param {() => void} done */
function settle(campaign, dispute, currency, done) {
  const price = el("input", { ...AMOUNT, required: true, value: dispute.bid });
  const reason = el("input", { autocomplete: "off" });
  const [id, { auction, exchange }] = [newReference(), dispute];
  const fields = [
    field(`Right CPM, ${currency}`, price),
    field("Reason", reason),
    note(`It was billed at a CPM of ${money(dispute.price)}. The price that you give is final.`),
  ];
  const submit = async () => {
    const settlement = { id, auction, exchange, price: price.value, reason: reason.value };
    return call("POST", `campaigns/${step(campaign)}/settlements`, settlement);
  };
  ask(`Settle ${nameOf(dispute)}`, "Settle", fields, submit, done);
}
