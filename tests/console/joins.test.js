// The overview's counts of repeats and joins.

import { test } from "node:test";

import { launch, row, serve, visit } from "./harness.js";

const CONFIG = `
[streams.auctions.fields]
id = "uint"
[streams.wins]
dedup = { key = "auction" }
fields = { auction = "uint" }
[joins.won]
stream = "wins"
with = "auctions"
on = { auction = "id" }`;

test("the overview counts repeats, matches and records that wait", async (context) => {
  const [server, browser] = [await serve(CONFIG), await launch()];
  context.after(() => Promise.all([browser.close(), server.stop()]));
  const upTo = (count, name) => Array.from({ length: count }, (_, id) => ({ [name]: id }));
  await server.send("auctions", upTo(7, "id"));
  await server.send("wins", [...upTo(12, "auction"), ...upTo(3, "auction")]);
  await visit(browser, server.api, {}, async (page) => {
    await row(page, "Repeats and joins", "wins", "12", "3");
    await row(page, "Repeats and joins", "won", "7", "5");
  });
});
