// Starts the real binary and Chromium, both on loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

export const ADMIN = "admin-0123456789abcdef0123456789abcdef";
export const READER = "reader-0123456789abcdef0123456789abcdef";
const DEADLINE_MS = 60_000;

/** Runs a command until `stop`, and gives the first line of its output that matches. */
export async function start(words, config, pattern) {
  const folder = mkdtempSync(join(tmpdir(), "bidtally-console-"));
  writeFileSync(join(folder, "config.toml"), config);
  const binary =
    process.env.BIDTALLY_BINARY ?? new URL("../../target/debug/bidtally", import.meta.url).pathname;
  const child = spawn(binary, words, {
    cwd: folder,
    env: { ...process.env, TMPDIR: folder },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const ended = once(child, "exit");
  const kill = () => child.kill("SIGKILL");
  process.once("exit", kill);
  const deadline = setTimeout(kill, DEADLINE_MS);
  const stop = async () => {
    kill();
    await ended;
    rmSync(folder, { recursive: true, force: true });
  };
  for await (const line of createInterface({ input: child.stdout })) {
    const match = pattern.exec(line);
    if (!match) continue;
    clearTimeout(deadline);
    child.stdout.resume();
    return { match, stop };
  }
  throw new Error(`bidtally ${words[0]} ended without printing ${pattern}`);
}

export async function serve(config) {
  const listeners =
    '[server]\ningest_listen = "127.0.0.1:0"\napi_listen = "127.0.0.1:0"\nthreads = 1\n';
  const { match, stop } = await start(
    ["serve", "-c", "config.toml"],
    listeners + config,
    /ready ingest=(\S+) api=(\S+)/,
  );
  const [, ingest, api] = match;
  const call = async (method, url, body) => {
    const headers = { Authorization: `Bearer ${ADMIN}` };
    const signal = AbortSignal.timeout(DEADLINE_MS);
    const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) });
    const answer = await response.json();
    assert.equal(response.status, 200, answer.error);
    return answer;
  };
  return {
    api,
    ingest,
    stop,
    ask: (method, path, body) => call(method, `${api}/v1/${path}`, body),
    send: (stream, records) => call("POST", `${ingest}/v1/streams/${stream}`, records),
  };
}

export function launch() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.BIDTALLY_TEST_CHROMIUM ?? onPath.find(existsSync);
  assert.ok(executablePath, "install chromium, or name one in BIDTALLY_TEST_CHROMIUM");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ];
  return chromium.launch({ executablePath, args });
}

/** Runs `steps` in a new tab, and fails on an alert, an exception, a breach of the policy or a call elsewhere. */
export async function visit(browser, url, { token, ...options }, steps) {
  const context = await browser.newContext({ locale: "en-US", ...options });
  context.setDefaultTimeout(DEADLINE_MS);
  const faults = [];
  await context.route(
    (asked) => asked.origin !== new URL(url).origin,
    (route) => {
      faults.push(`request to ${route.request().url()}`);
      return route.abort();
    },
  );
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => {
    faults.push(`alert ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on("console", (message) => {
    const isFailedCall =
      message.text().startsWith("Failed to load") && message.location().url.includes("/v1/");
    if (message.type() === "error" && !isFailedCall) faults.push(message.text());
  });
  try {
    await page.goto(url);
    if (token) await signIn(page, token);
    await steps(page);
  } finally {
    await context.close();
    assert.deepEqual(faults, []);
  }
}

export async function signIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
}

/** Waits for a row of a table that has each of these texts as a cell. */
export function row(page, table, ...texts) {
  const rows = page.getByRole("table", { name: table, exact: true }).getByRole("row");
  return texts
    .reduce((found, text) => found.filter({ has: page.getByText(text, { exact: true }) }), rows)
    .waitFor();
}
