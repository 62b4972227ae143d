// What the pages of other sites can send from Chromium, and how the console shows what they cannot.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, before, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";

import { launch, row, serve, visit } from "./harness.js";

const CONFIG = `
[streams.open]
public = true
fields = { way = "string" }
[streams.closed.fields]
way = "string"
[rollups.ways]
stream = "open"
keys = ["way"]`;
const WAYS = ["beacon", "credentials", "fetch", "pixel", "text"];

let server, browser, site;

before(async () => {
  server = await serve(CONFIG);
  browser = await launch();
  site = createServer((_, reply) => reply.setHeader("Content-Type", "text/html").end("<p>News"));
  await once(site.listen(0, "127.0.0.1"), "listening");
});

after(async () => {
  await Promise.all([browser?.close(), server?.stop()]);
  site?.close();
});

/**
 * Runs `steps` on a page of the test's own site, reached by the name `host`. The tab has no routes,
 * since Playwright would then answer preflights by itself.
 * @param {string} host @param {(page: import("playwright-core").Page) => Promise<unknown>} steps
 */
async function onSite(host, steps) {
  const page = await browser.newPage();
  try {
    await page.goto(`http://${host}:${site.address().port}/`);
    await steps(page);
  } finally {
    await page.close();
  }
}

/** Runs in the page. Sends a record in each way, and gives what the page could read. @param {string} url */
async function sendInEachWay(url) {
  const record = (way) => JSON.stringify({ way });
  const post = (way, options) =>
    fetch(url, { method: "POST", body: record(way), ...options }).then(
      async (reply) => (await reply.json()).accepted,
      () => "failed",
    );
  const headers = { "Content-Type": "application/json" };
  navigator.sendBeacon(url, new Blob([record("beacon")], { type: "application/json" }));
  const pixel = Object.assign(new Image(), { src: `${url}.gif?way=pixel` });
  return [
    await post("fetch", { headers: { ...headers, "Idempotency-Key": crypto.randomUUID() } }),
    await post("credentials", { headers, credentials: "include" }),
    await post("text"),
    await pixel.decode().then(
      () => pixel.width,
      () => "failed",
    ),
  ];
}

/** Waits for a figure of a stream, since a beacon does not say when it has arrived. @param {string} stream @param {string} figure @param {number} count */
async function reaches(stream, figure, count) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const figures = (await server.ask("GET", "status")).streams[stream];
    if (figures[figure] >= count) return figures;
    assert.ok(Date.now() < deadline, `${figure} stays at ${figures[figure]}`);
    await pause(20);
  }
}

test("another site sends to a public stream by fetch, typed beacon and pixel", () =>
  onSite("localhost", async (page) => {
    const read = await page.evaluate(sendInEachWay, `${server.ingest}/v1/streams/open`);
    assert.deepEqual(read, [1, 1, 1, 1]);
    assert.equal((await reaches("open", "accepted", WAYS.length)).refused_requests, 0);
    await server.ask("POST", "flush");
    const { rows } = await server.ask("GET", "rollups/ways?by=way&order=way");
    assert.deepEqual(
      rows.map(({ way, count }) => [way, Number(count)]),
      WAYS.map((way) => [way, 1]),
    );
  }));

test("no other site or port sends to a stream that is not public, but a typed address does", async () => {
  const url = `${server.ingest}/v1/streams/closed`;
  for (const [index, host] of ["localhost", "127.0.0.1"].entries()) {
    await onSite(host, async (page) => {
      assert.deepEqual(await page.evaluate(sendInEachWay, url), Array(4).fill("failed"));
      const figures = await reaches("closed", "refused_requests", (index + 1) * WAYS.length);
      assert.equal(figures.accepted, 0);
    });
  }
  await onSite("localhost", (page) => page.goto(`${url}.gif?way=typed`));
  assert.equal((await reaches("closed", "accepted", 1)).accepted, 1);
  assert.equal((await server.ask("GET", "status")).http.misdirected.unknown_route, 0);
});

test("a link from another site opens the console", () =>
  onSite("localhost", async (page) => {
    await page.evaluate((url) => location.assign(url), server.api);
    await row(page, "Streams", "closed");
  }));

test("the console shows a wrong pixel URL and a stream's refusals", async () => {
  for (const method of ["GET", "GET", "PUT"]) {
    await fetch(`${server.ingest}/v1/streams/${method === "GET" ? "opne" : "open"}.gif?way=a`, {
      method,
    });
  }
  await visit(browser, server.api, { viewport: { width: 360, height: 700 } }, async (page) => {
    await page.getByRole("link", { name: "2 for no stream" }).click();
    const reason = "unknown stream `opne`; did you mean `open`?";
    await row(page, "Requests for no stream", "GET /v1/streams/opne.gif?way=…", reason, "2");
    await page.getByLabel("Stream", { exact: true }).selectOption("open");
    await row(page, "Refused requests", "405", "PUT /v1/streams/open.gif?way=…");
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 360));
  });
});
