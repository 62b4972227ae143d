// Dialogs, and the changes to the books that they make.

import { call, get, hasStatus, step } from "./api.js";
import { el, field, note, select, update } from "./dom.js";
import { messageOf } from "./format.js";

/** What a campaign's view has beside its settings. All else goes back, known here or not. */
const NOT_SETTINGS = ["id", "status", "held", "pass_rate", "planned", "totals", "days"];
const AMOUNT = {
  inputmode: "decimal",
  pattern: "\\d+(\\.\\d{1,9})?",
  title: "A decimal such as 12.50",
};
const MODELS = [
  ["media", "media cost and margin"],
  ["cpm", "per 1,000 impressions"],
  ["cpc", "per click"],
  ["cpi", "per conversion"],
  ["cpa", "per action"],
];
/** @type {Record<string, string[]>} */
const PRICING_FIELDS = {
  media: ["margin", "fee_cpm"],
  cpm: ["rate"],
  cpc: ["rate"],
  cpi: ["rate"],
  cpa: ["rate", "action"],
};

/**
 * Opens a dialog, which stays open and says why if `submit` fails.
 * @param {string} title @param {string} verb @param {import("./dom.js").Child[]} fields
 * @param {() => Promise<unknown>} submit @param {() => void} done
 */
export function ask(title, verb, fields, submit, done) {
  const failure = el("p", { class: "problem", role: "alert" });
  const buttons = [
    el("button", { type: "button", click: () => dialog.close() }, "Cancel"),
    el("button", { class: "primary" }, verb),
  ];
  const form = el(
    "form",
    {},
    el("h2", {}, title),
    ...fields,
    failure,
    el("p", { class: "buttons" }, ...buttons),
  );
  /** @type {HTMLDialogElement} */
  const dialog = el("dialog", { "aria-label": title, close: () => dialog.remove() }, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    update(failure);
    try {
      await submit();
      dialog.close();
      dialog.remove();
      done();
    } catch (error) {
      update(failure, messageOf(error));
    }
    form.ariaBusy = "false";
  });
  document.body.append(dialog);
  dialog.showModal();
}

/** Runs what a button does, and offers another try if it fails. @param {string} title @param {() => Promise<unknown>} action @param {() => void} done */
function attempt(title, action, done) {
  action().then(done, (error) => {
    ask(title, "Try again", [], action, done);
    update(
      /** @type {Element} */ (document.querySelector("dialog:last-of-type .problem")),
      messageOf(error),
    );
  });
}

/** @param {string} id @returns {Promise<Settings>} */
async function readSettings(id) {
  const view = await get(`campaigns/${step(id)}`);
  for (const name of NOT_SETTINGS) delete view[name];
  return view;
}

/** `PUT` would replace one that exists. @param {string} path */
async function demandUnused(path) {
  try {
    await get(path);
  } catch (error) {
    if (hasStatus(error, 404)) return;
    throw error;
  }
  throw new Error("That id is already in use.");
}

/** @param {string} id @param {boolean} paused @param {() => void} done */
export function togglePause(id, paused, done) {
  const change = async () =>
    call("PUT", `campaigns/${step(id)}`, { ...(await readSettings(id)), paused });
  attempt(`Could not ${paused ? "pause" : "resume"} ${id}`, change, done);
}

/** @param {() => void} done */
export function newAccount(done) {
  const id = el("input", { required: true });
  const terms = select("terms", [
    ["prepaid", "prepaid: stops at a balance of zero"],
    ["credit", "on credit: may go below zero"],
  ]);
  ask(
    "New account",
    "Create",
    [field("Id", id), field("Terms", terms)],
    async () => {
      const path = `accounts/${step(id.value)}`;
      await demandUnused(path);
      await call("PUT", path, { prepaid: terms.value === "prepaid" });
    },
    done,
  );
}

/**
 * The server counts a reference once. A deposit that may have gone through is remembered until it
 * is confirmed, so that sending it again is safe, even after a reload.
 * @param {Account} account @param {() => void} done
 */
export function deposit(account, done) {
  const key = `bidtally.deposit.${account.id}`;
  const unconfirmed = JSON.parse(sessionStorage.getItem(key) ?? "null");
  // `randomUUID` is missing over plain HTTP.
  const random = [...crypto.getRandomValues(new Uint8Array(8))]
    .map((byte) => byte.toString(16).padStart(2, "0"))
    .join("");
  const amount = el("input", {
    ...AMOUNT,
    pattern: `-?${AMOUNT.pattern}`,
    required: true,
    value: unconfirmed?.amount,
  });
  const id = el("input", { required: true, value: unconfirmed?.id ?? `console-${random}` });
  const fields = [
    unconfirmed && note("This deposit was sent and not confirmed. Send it again to be sure of it."),
    field(`Amount, ${account.currency}`, amount),
    field("Reference", id),
    note("A reference counts once, so it is safe to try again. A refund is negative."),
  ];
  ask(
    `Deposit to ${account.id}`,
    "Deposit",
    fields,
    async () => {
      const [body, isFirstTry] = [
        { id: id.value, amount: amount.value },
        sessionStorage.getItem(key) === null,
      ];
      sessionStorage.setItem(key, JSON.stringify(body));
      try {
        await call("POST", `accounts/${step(account.id)}/deposits`, body);
      } catch (error) {
        // A refusal of a later try says nothing of the first.
        if (isFirstTry && hasStatus(error, 400, 401, 403, 404, 409)) sessionStorage.removeItem(key);
        throw error;
      }
      sessionStorage.removeItem(key);
    },
    done,
  );
}

/** @param {string | null} id Null for a new one. @param {() => void} done */
export function editCampaign(id, done) {
  const open = async () => {
    if (id !== null) return campaignForm(id, await readSettings(id), [], done);
    /** @type {{accounts: Account[]}} */
    const { accounts } = await get("accounts", { limit: "1000" });
    const blank = {
      account: accounts[0]?.id ?? "",
      timezone: "UTC",
      pacing: "asap",
      pricing: { model: "media" },
      budget: {},
    };
    campaignForm(null, blank, accounts, done);
  };
  attempt("Could not open the campaign", open, () => {});
}

/** @param {string | null} id @param {Settings} shown @param {Account[]} accounts @param {() => void} done */
function campaignForm(id, shown, accounts, done) {
  /** @param {string} name @param {string | undefined} value @param {import("./dom.js").Attributes} [more] */
  const input = (name, value, more) => el("input", { name, value, autocomplete: "off", ...more });
  const [newId, model] = [
    input("", "", { required: true }),
    select("pricing.model", MODELS, shown.pricing.model),
  ];
  const time = { placeholder: "YYYY-MM-DDThh:mm:ssZ" };
  const grid = el(
    "div",
    { class: "fields" },
    id === null && field("Id", newId),
    id === null &&
      field("Account", input("account", shown.account, { required: true, list: "accounts" })),
    ...[
      ["daily", "Daily"],
      ["lifetime", "Lifetime"],
      ["hourly", "Hourly"],
    ].map(([name, label]) =>
      field(
        `${label} budget`,
        input(`budget.${name}`, shown.budget[name], { ...AMOUNT, placeholder: "no limit" }),
      ),
    ),
    field(
      "Pacing",
      select(
        "pacing",
        [
          ["asap", "as fast as possible"],
          ["even", "evenly over the day"],
        ],
        shown.pacing,
      ),
    ),
    field("Start", input("start", shown.start, time)),
    field("End", input("end", shown.end, time)),
    field("Time zone", input("timezone", shown.timezone, { placeholder: "UTC" })),
    field("Pricing", model),
    field("Margin (0.2 is 20%)", input("pricing.margin", shown.pricing.margin, AMOUNT)),
    field("Fee per 1,000", input("pricing.fee_cpm", shown.pricing.fee_cpm, AMOUNT)),
    field("Rate", input("pricing.rate", shown.pricing.rate, { ...AMOUNT, required: true })),
    field("Action's name", input("pricing.action", shown.pricing.action, { required: true })),
  );
  const controls = /** @type {HTMLInputElement[]} */ ([
    ...grid.querySelectorAll("[name]:not([name=''])"),
  ]);
  const showPricing = () => {
    for (const control of controls.filter(
      ({ name }) => name.startsWith("pricing.") && name !== model.name,
    )) {
      control.disabled = !PRICING_FIELDS[model.value].includes(
        control.name.slice("pricing.".length),
      );
    }
  };
  model.addEventListener("change", showPricing);
  showPricing();
  const values = () => controls.map((control) => (control.disabled ? "" : control.value));
  const before = values();
  const known = el(
    "datalist",
    { id: "accounts" },
    ...accounts.map((account) => el("option", { value: account.id })),
  );
  const fields = [
    grid,
    known,
    id !== null && note("Only what you change is saved. Caps and attribution stay as they are."),
  ];
  ask(
    id === null ? "New campaign" : `Edit ${id}`,
    id === null ? "Create" : "Save",
    fields,
    async () => {
      const path = `campaigns/${step(id ?? newId.value)}`;
      if (id === null) await demandUnused(path);
      // Read again, since `PUT` replaces everything and someone else may have changed the rest.
      const settings = id === null ? structuredClone(shown) : await readSettings(id);
      values().forEach(
        (value, index) => value !== before[index] && assign(settings, controls[index].name, value),
      );
      await call("PUT", path, settings);
    },
    done,
  );
}

/** Sets `pacing` or `budget.daily`, say. An empty value leaves it out. @param {any} settings @param {string} path @param {string} value */
function assign(settings, path, value) {
  const [outer, inner] = path.split(".");
  if (inner) settings[outer][inner] = value || undefined;
  else settings[outer] = value || undefined;
}
