// The lists of campaigns and accounts, a page at a time.

import { deposit, newAccount } from "./accounts.js";
import { get, hasStatus } from "./api.js";
import { address, badge, bar, button, card, el, note, problem, table, update } from "./dom.js";
import { NONE, exact, money } from "./format.js";
import { editCampaign, newCampaign, togglePause } from "./settings.js";

const PAGE_SIZE = "50";

/** @param {Campaign} campaign */
export function statusBadge({ status }) {
  const tone =
    status === "active" ? "good" : ["paused", "schedule"].includes(status) ? "idle" : "warn";
  const text =
    status.endsWith("_budget") || status === "balance"
      ? `${status.replace("_", " ")} spent`
      : status;
  return badge(tone, status === "schedule" ? "outside its dates" : text);
}

/** @param {Campaign} campaign @param {() => void} reload */
export function campaignButtons({ id, paused }, reload) {
  /** @param {Event} event */
  const click = (event) =>
    togglePause(id, /** @type {Element} */ (event.currentTarget).textContent === "Pause", reload);
  // One button for both, so that it keeps the focus. It does what it says when it is pressed.
  const verb = paused ? "Resume" : "Pause";
  const toggle = el(
    "button",
    { type: "button", "aria-label": `${verb} ${id}`, "data-key": id, click },
    verb,
  );
  return el(
    "span",
    { class: "buttons" },
    button("Edit", id, () => editCampaign(id, reload)),
    toggle,
  );
}

/** @param {URLSearchParams} query @param {() => void} reload @returns {Page} */
export function campaignsPage(query, reload) {
  const [actions, body] = [el("span", { class: "buttons" }), el("div", { class: "stack" })];

  /** @param {string} list */
  const read = (list) => {
    const after = query.get(list);
    return get(list, after ? { limit: PAGE_SIZE, after } : { limit: PAGE_SIZE });
  };
  /** @param {string} list @param {string | null} next */
  const pager = (list, next) => {
    /** @param {string} text @param {string} after */
    const link = (text, after) =>
      el(
        "a",
        { href: address("campaigns", { ...Object.fromEntries(query), [list]: after }) },
        text,
      );
    return el(
      "p",
      { class: "buttons" },
      query.get(list) ? link(`First ${list}`, "") : null,
      next && link(`Next ${list}`, next),
    );
  };

  return {
    title: "Campaigns",
    nodes: [el("div", { class: "title" }, el("h1", {}, "Campaigns"), actions), body],
    async refresh() {
      const ledger = await get("ledger").catch((error) => {
        if (!hasStatus(error, 404)) throw error;
      });
      if (!ledger)
        return update(body, note("This server keeps no ledger: its config has no [ledger]."));
      const [campaigns, accounts] = await Promise.all([read("campaigns"), read("accounts")]);
      update(
        actions,
        button("New account", "", () => newAccount(reload)),
        button("New campaign", "", () => newCampaign(reload)),
      );
      const awaited = Object.keys({ ...ledger.waiting.campaigns, ...ledger.waiting.currencies })
        .slice(0, 10)
        .join(", ");
      update(
        body,
        el(
          "div",
          {},
          ledger.events.waiting > 0 &&
            problem(
              `Events waiting for a campaign or a currency's rate: ${exact(ledger.events.waiting)} (${awaited})`,
            ),
        ),
        card(
          `Campaigns, in ${ledger.currency}`,
          campaignTable(campaigns.campaigns, reload),
          pager("campaigns", campaigns.next),
        ),
        card(
          `Accounts, in ${ledger.currency}`,
          accountTable(accounts.accounts, reload),
          pager("accounts", accounts.next),
        ),
      );
    },
  };
}

/** @param {Campaign} campaign */
function budgetCell({ budget: { lifetime, daily, hourly }, totals }) {
  if (lifetime)
    return el(
      "div",
      {},
      `${money(lifetime)} in all`,
      bar("Lifetime budget spent", Number(totals.spend), Number(lifetime)),
    );
  if (daily) return `${money(daily)} a day`;
  return hourly ? `${money(hourly)} an hour` : NONE;
}

/** @param {Campaign[]} campaigns @param {() => void} reload */
function campaignTable(campaigns, reload) {
  const rows = campaigns.map((campaign) => [
    el(
      "div",
      {},
      el("a", { href: address("campaigns", { id: campaign.id }) }, campaign.id),
      note(campaign.account),
    ),
    el(
      "div",
      {},
      statusBadge(campaign),
      campaign.totals.disputed > 0 && note(`${exact(campaign.totals.disputed)} disputed`),
    ),
    money(campaign.totals.spend),
    budgetCell(campaign),
    ...[campaign.totals.impressions, campaign.totals.clicks, campaign.totals.uniques].map(exact),
    campaignButtons(campaign, reload),
  ]);
  const numbers = ["Spend", "Budget", "Impressions", "Clicks", "Reach", "Change"].map((number) => ({
    number,
  }));
  return table("Campaigns", ["Campaign", "Status", ...numbers], rows, "No campaigns yet.");
}

/** @param {Account[]} accounts @param {() => void} reload */
function accountTable(accounts, reload) {
  const rows = accounts.map((account) => [
    account.id,
    account.prepaid ? "prepaid" : "on credit",
    ...[account.balance, account.deposits, account.spend, account.expected ?? "0"].map(money),
    button("Deposit", `to ${account.id}`, () => deposit(account, reload)),
  ]);
  const numbers = ["Balance", "Deposits", "Spend", "Expected", "Change"].map((number) => ({
    number,
  }));
  return table(
    "Accounts",
    ["Account", "Terms", ...numbers],
    rows,
    "No accounts yet. A campaign needs one.",
  );
}
