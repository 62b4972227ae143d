// One campaign: spend against its budgets and plan, its funnel, reach, balance and days.

import { deposit } from "./accounts.js";
import { get, step } from "./api.js";
import { campaignButtons, statusBadge } from "./campaigns.js";
import { disputesCard } from "./disputes.js";
import { bar, button, card, el, note, table, tile, update } from "./dom.js";
import { NONE, exact, money, percent } from "./format.js";

const DAYS_MAX = 31;
const STAGES = /** @type {const} */ ([
  "bids",
  "wins",
  "impressions",
  "clicks",
  "conversions",
  "actions",
]);

/** @param {URLSearchParams} query @param {() => void} reload @returns {Page} */
export function campaignPage(query, reload) {
  const id = query.get("id") ?? "";
  const [state, actions, body] = [
    el("span"),
    el("span", { class: "buttons" }),
    el("div", { class: "stack" }),
  ];
  return {
    title: id,
    nodes: [el("div", { class: "title" }, el("h1", {}, id, " ", state), actions), body],
    async refresh() {
      /** @type {Campaign} */
      const campaign = await get(`campaigns/${step(id)}`);
      /** @type {Account} */
      const account = await get(`accounts/${step(campaign.account)}`);
      const disputes = await disputesCard(
        campaign,
        account.currency,
        query.get("disputes"),
        reload,
      );
      update(state, statusBadge(campaign));
      update(
        actions,
        campaignButtons(campaign, reload),
        button("Deposit", `to ${account.id}`, () => deposit(account, reload)),
      );
      update(
        body,
        el("div", { class: "tiles" }, ...headlines(campaign, account)),
        el("div", { class: "columns" }, budgets(campaign), funnel(campaign.totals)),
        el("div", {}, disputes),
        days(campaign),
      );
    },
  };
}

/** @param {Campaign} campaign @param {Account} account */
function headlines({ totals, held, expected = "0" }, { id, currency, balance, prepaid }) {
  const frequency = totals.uniques ? (totals.impressions / totals.uniques).toFixed(1) : NONE;
  return [
    tile(`Spend, ${currency}`, money(totals.spend), `media cost ${money(totals.media_cost)}`),
    tile(`Held for bids, ${currency}`, money(held), `overspend ${money(totals.overspend)}`),
    tile(`Expected, ${currency}`, money(expected), "of late outcomes and prices"),
    tile("Reach, in devices", exact(totals.uniques), `${frequency} impressions each`),
    tile(`Balance, ${currency}`, money(balance), `${id}, ${prepaid ? "prepaid" : "on credit"}`),
  ];
}

/** Today's date in a zone, as `days` names it. @param {string | undefined} timeZone */
function today(timeZone) {
  const parts = new Intl.DateTimeFormat("en", {
    timeZone,
    year: "numeric",
    month: "2-digit",
    day: "2-digit",
  }).formatToParts();
  return ["year", "month", "day"]
    .map((type) => parts.find((part) => part.type === type)?.value)
    .join("-");
}

/** @param {Campaign} campaign */
function budgets(campaign) {
  const { budget, planned, totals, days = {}, timezone, pass_rate, caps = [] } = campaign;
  const { app, max_cpm, unlimited_media_cost } = campaign;
  const spentToday = days[today(timezone)]?.spend ?? "0";
  /** @param {string} label @param {Money} spent @param {Money | undefined} limit */
  const gauge = (label, spent, limit) => {
    const text = limit
      ? `${money(spent)} of ${money(limit)} (${percent(Number(spent), Number(limit))})`
      : `${money(spent)}, with no limit`;
    return el(
      "div",
      { class: "gauge" },
      el("span", {}, label),
      el("span", {}, text),
      limit && bar(label, Number(spent), Number(limit)),
    );
  };
  return card(
    "Spend against budget",
    gauge(`Today (${timezone})`, spentToday, budget.daily),
    planned && gauge("Plan up to now", spentToday, planned),
    gauge("Lifetime", totals.spend, budget.lifetime),
    note(
      planned
        ? `Even pacing lets ${percent(pass_rate, 1)} of bids pass.`
        : "It is not paced, and spends as fast as it can.",
    ),
    budget.hourly && note(`It spends at most ${money(budget.hourly)} an hour.`),
    unlimited_media_cost && note("Its media may cost more than its budgets and the balance."),
    max_cpm && note(`A CPM above ${money(max_cpm)} is disputed.`),
    app && note(`The account pays once for a device's install of ${app}.`),
    ...caps.map((cap) =>
      note(`A device gets at most ${cap.impressions} impressions per ${cap.per}.`),
    ),
  );
}

/** @param {Totals} totals */
function funnel(totals) {
  const most = Math.max(...STAGES.map((stage) => totals[stage]));
  const rows = STAGES.map((stage, index) => [
    stage,
    bar(stage, totals[stage], most),
    exact(totals[stage]),
    index > 0 ? percent(totals[stage], totals[STAGES[index - 1]]) : NONE,
  ]);
  return card(
    "Funnel",
    table("Funnel", ["Stage", "Share", { number: "Count" }, { number: "Of previous" }], rows),
  );
}

/** @param {Campaign} campaign */
function days({ days = {} }) {
  const latest = Object.entries(days)
    .sort(([one], [other]) => other.localeCompare(one))
    .slice(0, DAYS_MAX);
  const rows = latest.map(([date, day]) => [
    date,
    money(day.spend),
    ...[day.impressions, day.clicks, day.conversions, day.uniques].map(exact),
  ]);
  const numbers = ["Spend", "Impressions", "Clicks", "Conversions", "Reach"].map((number) => ({
    number,
  }));
  return card("Latest days", table("Days", ["Date", ...numbers], rows, "No events yet."));
}
