// The console, in Chromium, on the real binary.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { quantile } from "../../crates/server/console/history.js";
import { ADMIN, READER, launch, row, serve, signIn, start, visit } from "./harness.js";

const MARKUP = "<img src=x onerror=alert(1)>";
/** Neither fits a float. */
const [BIG_ID, BIG_AMOUNT] = ["18446744073709551615", "123456789.123456789"];
const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
const CONFIG = `
[[tokens]]
token = "${ADMIN}"
scopes = ["admin"]
[[tokens]]
token = "${READER}"
scopes = ["read"]
[streams.visits.fields]
site = "string"
user = "uint"
[rollups.sites]
stream = "visits"
keys = ["site", "user"]
window = "3650d"
${read("examples/ledger.toml")}`;
const SETTINGS = {
  account: "acme",
  timezone: "America/New_York",
  start: "2020-01-01T00:00:00.123456789Z",
  paused: false,
  pricing: { model: "cpm", rate: "2000" },
  pacing: "even",
  budget: { daily: "100", lifetime: "8" },
  caps: [{ impressions: 3, per: "1m" }],
  attribution: "sender",
};

let server, browser;
const open = (page, steps, options) =>
  visit(browser, `${server.api}/#${page}`, { token: ADMIN, ...options }, steps);
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const closed = (page) => page.getByRole("dialog").waitFor({ state: "detached" });
const alerted = (page, hasText) => page.getByRole("alert").filter({ hasText }).first().waitFor();
async function settingsOf(id) {
  const view = await server.ask("GET", `campaigns/${encodeURIComponent(id)}`);
  return Object.fromEntries(Object.keys(SETTINGS).map((name) => [name, view[name]]));
}

before(async () => {
  server = await serve(CONFIG);
  browser = await launch();
  const accounts = { acme: { prepaid: true, deposits: [{ id: "first", amount: "500" }] } };
  await server.ask("POST", "catalog", {
    accounts,
    campaigns: { [MARKUP]: SETTINGS, edited: SETTINGS, keyed: SETTINGS },
  });
  await server.send("events", {
    type: "impression",
    campaign: MARKUP,
    auction: "a",
    device: "d",
    price: "1",
  });
  const marked = { site: MARKUP, user: BIG_ID };
  await server.send("visits", [marked, marked, { site: "news", user: 1 }, { user: MARKUP }]);
});

after(() => Promise.all([browser?.close(), server?.stop()]));

test("a browser gets the page and its files with no token, and others the routes", async () => {
  const get = (path, Accept, method) => fetch(server.api + path, { method, headers: { Accept } });
  const page = await get("/", "text/html,*/*;q=0.8");
  assert.match(await page.text(), /^<!doctype html>/);
  assert.match(
    page.headers.get("Content-Security-Policy"),
    /^default-src 'none'; script-src 'self';/,
  );
  for (const accept of ["*/*", "application/json, text/html;q=0"]) {
    assert.ok((await (await get("/", accept)).json()).routes);
  }
  assert.equal((await get("/console/main.js", "*/*", "POST")).status, 405);
  assert.equal((await get("/console/..%2fCargo.toml", "*/*")).status, 401);
  assert.equal((await get("/v1/status", "text/html")).status, 401);
  for (const name of ["dist/uPlot.iife.min.js", "dist/uPlot.min.css", "LICENSE"]) {
    const served = await get(`/console/vendor/uplot/${name.replace("dist/", "")}`, "*/*");
    assert.equal(
      await served.text(),
      read(`node_modules/uplot/${name}`),
      "it is the released file",
    );
  }
});

test("a token is asked for, checked, kept over a reload and forgotten", () =>
  open(
    "campaigns",
    async (page) => {
      await page.getByLabel("Token", { exact: true }).fill("wrong");
      await page.keyboard.press("Enter");
      await page.getByRole("dialog").getByRole("alert").waitFor();
      await signIn(page, READER);
      await page.reload();
      await press(page, "Pause keyed");
      await alerted(page, "admin");
      assert.equal((await settingsOf("keyed")).paused, false);
      await press(page, "Cancel");
      await press(page, "Token");
      await press(page, "Use token");
      await alerted(page, "needs a token");
      assert.equal(await page.locator("main table").count(), 0);
    },
    { token: null },
  ));

test("the overview follows the traffic, and says when the server is out of reach", () =>
  open("overview", async (page) => {
    await row(page, "Sinks", "csv", "ok");
    await row(page, "Streams", "events", "1");
    await server.send(
      "events",
      Array.from({ length: 1200 }, (_, auction) => ({ type: "bid", campaign: "keyed", auction })),
    );
    await row(page, "Streams", "events", "1,201");
    // A rate shows only while there is traffic.
    const sender = setInterval(
      () => server.send("events", { type: "bid", campaign: "keyed", auction: 0 }),
      200,
    );
    try {
      await page
        .getByRole("img", { name: "Records accepted per second" })
        .getByText(/^[\d.]*[1-9][\d.]*K?$/)
        .waitFor();
      await page.getByText(/^median [\d.]+ m?s$/).waitFor();
    } finally {
      clearInterval(sender);
    }
    await page.getByText("Disk free").waitFor();
    await page.context().setOffline(true);
    await alerted(page, "out of date");
  }));

test("a rollup is ranked, filtered and saved, and its keys stay text", () =>
  open("rollups?name=sites", async (page) => {
    await row(page, "Top keys", MARKUP, BIG_ID, "2");
    assert.equal(await page.locator("main img").count(), 0);
    await page.locator(".u-legend").getByText("3", { exact: true }).waitFor();
    await page.getByLabel("Group by").selectOption("user");
    await row(page, "Top keys", BIG_ID, "2");
    await page.getByLabel("Filter").fill("sit = 'news'");
    await page.keyboard.press("Enter");
    await alerted(page, "`sit`");
    await page.getByLabel("Filter").fill("site = 'news'");
    await page.keyboard.press("Enter");
    await row(page, "Top keys", "1");
    assert.equal(await page.getByText(BIG_ID).count(), 0);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      press(page, "Download CSV"),
    ]);
    assert.match(
      readFileSync(await download.path(), "utf8"),
      /^window_start,user,count\n\S+Z,1,1\n$/,
    );
  }));

test("a reject shows its record and reason as text", () =>
  open("rejects", async (page) => {
    assert.equal(await page.locator("article pre").textContent(), JSON.stringify({ user: MARKUP }));
    assert.match(
      await page.locator("article h2").textContent(),
      /user: expected uint, found "<img/,
    );
    assert.equal(await page.locator("main img").count(), 0);
  }));

test("a campaign shows its spend, funnel and balance, and no page overflows a phone", () =>
  open(
    "campaigns",
    async (page) => {
      const fits = async () =>
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 360));
      await row(page, "Accounts", "acme", "498.00");
      await fits();
      await page.getByRole("link", { name: MARKUP }).click();
      await row(page, "Funnel", "impressions", "1");
      await page.getByText("2.00 of 8.00 (25.0%)").waitFor();
      await page.getByText("Plan up to now").waitFor();
      assert.equal(await page.locator("main img").count(), 0);
      await fits();
      for (const [name, content] of [
        ["Overview", "table[aria-label=Sinks]"],
        ["Rollups", "table[aria-label='Top keys']"],
        ["Rejects", "article"],
      ]) {
        await page.getByRole("link", { name }).click();
        await page.locator(content).waitFor();
        await fits();
      }
    },
    { viewport: { width: 360, height: 700 }, colorScheme: "dark" },
  ));

test("an edit keeps what it does not show, and says when someone else saved first", () =>
  open("campaigns?id=edited", async (page) => {
    await press(page, "Edit edited");
    await page.getByLabel("Daily budget").fill(BIG_AMOUNT);
    await page.getByLabel("Start").fill("");
    await page.getByLabel("Pricing").selectOption("media");
    const theirs = { timezone: "Asia/Tokyo", budget: { daily: "7" } };
    await server.ask("PATCH", "campaigns/edited", theirs);
    await press(page, "Save");
    await alerted(page, /saved this campaign first.*Daily budget is now 7\..*Asia\/Tokyo/s);
    assert.equal((await settingsOf("edited")).budget.daily, "7");
    assert.equal(await page.getByLabel("Daily budget").inputValue(), BIG_AMOUNT);
    assert.equal(await page.getByLabel("Time zone").inputValue(), "Asia/Tokyo");
    await press(page, "Save");
    await page.getByText("123,456,789.123456789").waitFor();
    const changed = {
      timezone: "Asia/Tokyo",
      start: undefined,
      pricing: { model: "media" },
      budget: { daily: BIG_AMOUNT, lifetime: "8" },
    };
    assert.deepEqual(await settingsOf("edited"), { ...SETTINGS, ...changed });
  }));

test("a save whose reply is lost can be repeated, and sets the app and the limits on media", () =>
  open("campaigns?id=edited", async (page) => {
    await press(page, "Edit edited");
    await page.getByLabel("Pricing").selectOption("cpi");
    await page.getByLabel("Rate").fill("2");
    await page.getByLabel("Media cost").selectOption("true");
    await page.getByLabel("App that is installed").fill(MARKUP);
    await page.getByLabel("Dispute a CPM above").fill("40");
    const loseReply = (route) =>
      route.request().method() === "PATCH"
        ? route.fetch().then(() => route.abort())
        : route.fallback();
    await page.route("**/campaigns/edited", loseReply);
    await press(page, "Save");
    await alerted(page, "did not answer");
    await page.unroute("**/campaigns/edited", loseReply);
    await press(page, "Save");
    await closed(page);
    await page.getByText(`install of ${MARKUP}`).waitFor();
    const { app, max_cpm, unlimited_media_cost } = await server.ask("GET", "campaigns/edited");
    assert.deepEqual([app, max_cpm, unlimited_media_cost], [MARKUP, "40", true]);
  }));

test("a rate is not lost in silence when someone else has chosen a model that has none", () =>
  open("campaigns?id=edited", async (page) => {
    await server.ask("PATCH", "campaigns/edited", { pricing: { model: "cpc", rate: "1" } });
    await press(page, "Edit edited");
    await page.getByLabel("Rate").fill("3");
    await server.ask("PATCH", "campaigns/edited", { pricing: { model: "media" } });
    await press(page, "Save");
    await alerted(page, "Pricing is now media.");
    await page.getByLabel("Pricing").selectOption("cpc");
    await press(page, "Save");
    await closed(page);
    assert.deepEqual((await settingsOf("edited")).pricing, { model: "cpc", rate: "3" });
  }));

test("a disputed impression is listed, and settled at the price that is typed", async () => {
  await server.ask("PUT", "accounts/other", {});
  await server.ask("PUT", "campaigns/overbilled", { account: "other" });
  const notice = { campaign: "overbilled", auction: MARKUP, exchange: "x" };
  await server.send("events", [
    { ...notice, type: "bid", price: "2.5" },
    { ...notice, type: "impression", price: "2500000" },
    { ...notice, auction: "unpriced", type: "bid", price: "4" },
    { ...notice, auction: "unpriced", type: "impression" },
  ]);
  await open("campaigns", async (page) => {
    await row(page, "Campaigns", "overbilled", "1 disputed");
    await row(page, "Accounts", "other", "0.004");
    await page.getByRole("link", { name: "overbilled" }).click();
    await row(page, "Disputes", `${MARKUP} at x`, "2,500,000.00", "2.50");
    await page.locator(".tile", { hasText: "Expected" }).getByText("0.004").waitFor();
    assert.equal(await page.locator("main img").count(), 0);
    await press(page, `Settle ${MARKUP} at x`);
    assert.equal(await page.getByLabel("Right CPM").inputValue(), "2.5");
    await page.getByLabel("Right CPM").fill("3");
    await press(page, "Settle");
    await page.getByRole("table", { name: "Disputes" }).waitFor({ state: "detached" });
  });
  const { totals } = await server.ask("GET", "campaigns/overbilled");
  assert.deepEqual([totals.disputed, totals.spend], [0, "0.003"]);
});

test("accounts and campaigns are made, never over another, and a lost deposit counts once", () =>
  open("campaigns", async (page) => {
    await press(page, "New account");
    await page.getByLabel("Id", { exact: true }).fill("a/b");
    await press(page, "Create");
    await closed(page);
    await press(page, "New campaign");
    await page.getByLabel("Id", { exact: true }).fill("keyed");
    await page.getByLabel("Account", { exact: true }).fill("a/b");
    await press(page, "Create");
    await alerted(page, "already in use");
    await page.getByLabel("Id", { exact: true }).fill("new?");
    await press(page, "Create");
    await row(page, "Campaigns", "new?", "a/b", "balance spent");

    // The server takes the deposit, and its reply is lost.
    await page.route("**/deposits", (route) => route.fetch().then(() => route.abort()), {
      times: 1,
    });
    await press(page, "Deposit to a/b");
    await page.getByLabel("Amount").fill(BIG_AMOUNT);
    await press(page, "Deposit");
    await alerted(page, "did not answer");
    assert.equal((await server.ask("GET", "accounts/a%2Fb")).balance, BIG_AMOUNT);
    await page.reload();
    await press(page, "Deposit to a/b");
    await press(page, "Deposit");
    await closed(page);
    assert.equal((await server.ask("GET", "accounts/a%2Fb")).balance, BIG_AMOUNT);
  }));

test("the keyboard alone pauses a campaign, and updates keep its focus", () =>
  open("overview", async (page) => {
    const focused = () =>
      page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
    const choose = async (name) => {
      for (let tabs = 0; (await focused()) !== name; tabs += 1) {
        assert.ok(tabs < 40, `Tab never reaches ${name}`);
        await page.keyboard.press("Tab");
      }
      await page.keyboard.press("Enter");
    };
    await choose("Campaigns");
    await row(page, "Campaigns", "keyed", "active");
    await choose("Edit keyed");
    await page.getByRole("dialog").waitFor();
    await page.keyboard.press("Escape");
    await closed(page);
    assert.equal(await focused(), "Edit keyed");
    await choose("Pause keyed");
    await row(page, "Campaigns", "keyed", "paused");
    assert.equal(await focused(), "Resume keyed");
    assert.deepEqual(await settingsOf("keyed"), { ...SETTINGS, paused: true });
  }));

test("the demo prints the address of a console that needs no token", async (t) => {
  const { match, stop } = await start(["demo", "--for", "2m"], "", /console +(\S+)/);
  t.after(stop);
  await visit(browser, `${match[1]}#campaigns`, {}, async (page) => {
    await press(page, "Pause brand");
    await row(page, "Campaigns", "brand", "paused");
  });
});

test("latency is that of the replies between two readings", () => {
  const earlier = {
    buckets: [
      [1, 500],
      [3, 500],
    ],
    count: 500,
  };
  const later = {
    buckets: [
      [1, 502],
      [3, 506],
    ],
    count: 508,
  };
  assert.equal(quantile(earlier, later, 0.5), 2);
  assert.equal(quantile(earlier, later, 0.99), 3);
  assert.equal(quantile(later, later, 0.5), null);
});
