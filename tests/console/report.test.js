// A rollup's table, chart and download are one report, which answers the controls above it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { launch, row, serve, visit } from "./harness.js";

const HOUR_MS = 3_600_000;
const CONFIG = `
[streams.sales]
time = "at"
fields = { at = "time", site = "string", price = "decimal" }
[rollups.sites]
stream = "sales"
keys = ["site"]
window = "1h"
measures = { revenue = "sum(price)", "Total sales" = "count(*)" }
[rollups.days]
stream = "sales"
keys = []
window = "1d"
timezone = "Asia/Tokyo"
measures = { revenue = "sum(price)" }
`;
/** Site n earns n in each of 12 hours. So 17 sites pass 100, though none does in one window. */
const [SITES, HOURS] = [25, 12];

let server, browser;
const open = (query, steps) => visit(browser, `${server.api}/#rollups?${query}`, {}, steps);
const sum = (numbers) => numbers.reduce((total, number) => total + Number(number), 0);
const isRollupQuery = (url) => url.pathname.startsWith("/v1/rollups/");
const figures = (page) => page.locator("table:visible, .chart:visible").count();

async function filter(page, sql) {
  await page.getByLabel("Filter").fill(sql);
  await page.keyboard.press("Enter");
}

/** The rows of the file that the button saves, without the header. */
async function downloaded(page) {
  const [file] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download CSV" }).click(),
  ]);
  const lines = readFileSync(await file.path(), "utf8")
    .trim()
    .split("\n");
  return lines.slice(1).map((line) => line.split(","));
}

/** Holds back the queries that `isHeld` picks. Gives a promise of the first, and their release. */
async function hold(page, isHeld) {
  let [arrive, release] = [];
  const arrived = new Promise((resolve) => (arrive = resolve));
  const released = new Promise((resolve) => (release = resolve));
  await page.route(
    (url) => isRollupQuery(url) && isHeld(url.searchParams),
    async (route) => {
      arrive();
      await released;
      await route.fallback();
    },
  );
  return { arrived, release };
}

before(async () => {
  server = await serve(CONFIG);
  browser = await launch();
  const now = Date.now();
  const records = Array.from({ length: SITES * HOURS }, (_, index) => {
    const price = (index % SITES) + 1;
    return { at: now - Math.floor(index / SITES) * HOUR_MS, site: `site-${price}`, price };
  });
  await server.send("sales", records);
});

after(() => Promise.all([browser?.close(), server?.stop()]));

test("a filter on a measure picks the same keys for the table, the chart and the download", () =>
  open("name=sites&range=24h", async (page) => {
    await page.getByText("These are the top 20.").waitFor();
    const charted = page.waitForResponse((reply) => /revenue.*by=window_start&/.test(reply.url()));
    await filter(page, "revenue > 100");
    await row(page, "Top keys", "site-9", "108");
    const rows = page.getByRole("table", { name: "Top keys" }).locator("tbody tr");
    const sites = await rows.locator("td:nth-child(1)").allTextContents();
    const total = sum(await rows.locator("td:nth-child(3)").allTextContents());
    assert.deepEqual([sites.length, total], [17, 289 * HOURS]);

    const series = await (await charted).json();
    assert.deepEqual(
      series.rows.map((one) => one.revenue),
      Array(HOURS).fill("289"),
    );
    assert.equal(await page.getByText("No rows in this range").count(), 0);
    const file = await downloaded(page);
    assert.deepEqual(new Set(file.map(([, site]) => site)), new Set(sites));
    assert.equal(sum(file.map(([, , revenue]) => revenue)), total);
  }));

test("a range that reaches past what is kept says so, and the default one does not", () =>
  open("name=sites&measure=Total+sales", async (page) => {
    await row(page, "Top keys", "site-1", "12");
    const warning = page.getByText(/not the whole range.*complete only from.*retain of 2d/);
    assert.equal(await warning.count(), 0);
    await page.getByLabel("Range").selectOption("30d");
    await warning.waitFor();
    const period = await page.getByText("This report covers").textContent();
    const [from, to] = [...period.matchAll(/(\S+) (\S+) UTC/g)].map(([, day, time]) =>
      Date.parse(`${day}T${time}Z`),
    );
    assert.equal(to - from, 49 * HOUR_MS);
  }));

test("a rollup's period and chart are on its own clock", () =>
  open("name=days&range=5m", async (page) => {
    await page
      .getByText(/covers \S+ 00:00:00 Asia\/Tokyo to \S+ 00:00:00 Asia\/Tokyo, since a 1d window/)
      .waitFor();
    assert.match(await page.locator(".u-legend").textContent(), /^Asia\/Tokyo.*00:00:00revenue/);
  }));

test("no figure stands under a filter that is not applied, is loading or has failed", () =>
  open("name=sites&range=24h", async (page) => {
    await row(page, "Top keys", "site-25");
    await page.getByLabel("Filter").fill("site = 'site-1'");
    await page.getByText("Press Enter or Apply").waitFor();
    // A live update must not bring the old figures back.
    await page.waitForResponse((reply) => reply.url().includes("by=window_start"));
    await page.waitForRequest("**/v1/status");
    assert.equal(await figures(page), 0);
    await page.getByLabel("Filter").fill("");
    await row(page, "Top keys", "site-25");

    const chart = await hold(page, (query) => query.has("per") && query.get("where") !== "");
    await filter(page, "site = 'site-1'");
    await chart.arrived;
    await page.getByText("Loading…").waitFor();
    assert.equal(await figures(page), 0);
    chart.release();
    await row(page, "Top keys", "site-1", "12");

    await filter(page, "sit = 1");
    await page.getByRole("alert").getByText("`sit`").waitFor();
    assert.equal(await figures(page), 0);
    await filter(page, "");
    await row(page, "Top keys", "site-25");

    await page.route("**/v1/**", (route) => route.abort());
    await page.getByLabel("Range").selectOption("6h");
    await page.getByRole("alert").getByText("did not answer").waitFor();
    assert.equal(await figures(page), 0);
  }));

test("a slow answer to an earlier choice neither delays nor replaces a later one", () =>
  open("name=sites&range=24h", async (page) => {
    await row(page, "Top keys", "site-25");
    const slow = await hold(page, (query) => query.get("where") === "site = 'site-1'");
    await filter(page, "site = 'site-1'");
    await slow.arrived;
    const dropped = page.waitForEvent("requestfailed");
    await filter(page, "site = 'site-2'");
    assert.match((await dropped).url(), /site-1/);
    await row(page, "Top keys", "site-2", "24");
    slow.release();
    assert.equal(await page.getByRole("alert").count(), 0);
  }));

test("the download takes a filter that was typed but not yet applied", () =>
  open("name=sites&range=24h", async (page) => {
    await row(page, "Top keys", "site-25");
    await page.getByLabel("Filter").fill("revenue = 36");
    const file = await downloaded(page);
    assert.deepEqual(
      file.map(([, site]) => site),
      Array(HOURS).fill("site-3"),
    );
    await row(page, "Top keys", "site-3", "36");
  }));
