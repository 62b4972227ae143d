// Chooses the page from the address, and keeps it up to date.

import { get, hasStatus, hasToken, setToken } from "./api.js";
import { campaignPage } from "./campaign.js";
import { campaignsPage } from "./campaigns.js";
import { el, field, note, update } from "./dom.js";
import { messageOf } from "./format.js";
import { ask } from "./dialog.js";
import { record } from "./history.js";
import { overviewPage } from "./overview.js";
import { rejectsPage } from "./rejects.js";
import { rollupsPage } from "./rollups.js";

const POLL_MS = 2000;
/** A page rests this many times as long as its reads took, so that a slow one is no steady load. */
const REST_FACTOR = 5;

/** @type {Map<string, (query: URLSearchParams, reload: () => void) => Page>} */
const PAGES = new Map([
  ["overview", overviewPage],
  ["rollups", rollupsPage],
  ["campaigns", (query, reload) => (query.get("id") ? campaignPage : campaignsPage)(query, reload)],
  ["rejects", rejectsPage],
]);

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, trouble, liveButton] = [find("main"), find("#trouble"), find("#live")];

/** @type {{page: Page, dueAt: number, isBusy: boolean, isWanted: boolean}} */
let view;
let isLive = true;
let isLocked = false;

function open() {
  const [, asked, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const name = PAGES.has(asked) ? asked : "overview";
  view?.page.close?.();
  const page = (PAGES.get(name) ?? overviewPage)(new URLSearchParams(query), reload);
  view = { page, dueAt: 0, isBusy: false, isWanted: false };
  document.title = `${page.title} · bidtally`;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#${name}` ? "page" : "false");
  }
  update(trouble);
  main.replaceChildren(...page.nodes);
  reload();
}

/** Reads at once, or else as soon as the read under way has ended. */
function reload() {
  view.isWanted = true;
  void poll();
}

async function poll() {
  const current = view;
  if (current.isBusy) return;
  const isDue = current.isWanted || (!document.hidden && performance.now() >= current.dueAt);
  [current.isBusy, current.isWanted] = [true, false];
  try {
    /** @type {Status} */
    const status = await get("status");
    if (current !== view) return;
    isLocked = false;
    record(status, Date.now() / 1000);
    if (isDue) await refresh(current, status);
    if (isDue && current === view) update(trouble);
  } catch (error) {
    if (current === view) report(error);
  } finally {
    current.isBusy = false;
    if (current === view && current.isWanted) void poll();
  }
}

/** @param {typeof view} current @param {Status} status */
async function refresh(current, status) {
  const startedAt = performance.now();
  try {
    await current.page.refresh(status);
  } finally {
    const now = performance.now();
    current.dueAt = now + Math.max(current.page.restMs ?? 0, REST_FACTOR * (now - startedAt));
  }
}

/** @param {unknown} error */
function report(error) {
  if (hasStatus(error, 401, 403)) {
    const cause = hasToken()
      ? `The token was refused: ${messageOf(error)}`
      : "This server needs a token.";
    update(trouble, cause);
    isLocked = true;
    if (!document.querySelector("dialog")) askForToken(cause);
  } else
    update(trouble, messageOf(error), hasStatus(error, 0) && " What is shown may be out of date.");
}

/** @param {string} [cause] */
function askForToken(cause) {
  const input = el("input", { type: "password", autocomplete: "off", pattern: "\\s*[!-~]*\\s*" });
  const help =
    "Reading takes the read scope, and changes take admin. It is kept in this tab only; leave it empty to forget it.";
  ask(
    "API token",
    "Use token",
    [cause && note(cause), field("Token", input), note(help)],
    async () => {
      setToken(input.value.trim());
      // Forgetting a token also takes what it read off the screen.
      if (hasToken()) await get("status");
    },
    open,
  );
}

liveButton.addEventListener("click", () => {
  isLive = !isLive;
  liveButton.textContent = isLive ? "Freeze" : "Go live";
  liveButton.classList.toggle("primary", !isLive);
  if (isLive) reload();
});
find("#token").addEventListener("click", () => askForToken());
addEventListener("hashchange", () => {
  open();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
setInterval(() => {
  if (isLive && !isLocked) void poll();
}, POLL_MS);
open();
