// The dialogs that make a campaign, and change its settings.

import { call, create, get, hasStatus, step } from "./api.js";
import { AMOUNT, ask, attempt } from "./dialog.js";
import { el, field, note, select } from "./dom.js";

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

const PACINGS = [
  ["asap", "as fast as possible"],
  ["even", "evenly over the day"],
];
const MEDIA_LIMITS = [
  ["", "within the budgets"],
  ["true", "may pass the budgets"],
];
/** The models under which the media may cost more than the advertiser pays. */
const PAID_BY_OUTCOME = ["cpc", "cpi", "cpa"];

/** @typedef {HTMLInputElement | HTMLSelectElement} Control Its name is a setting's path. */

/** @param {string} id @param {boolean} paused @param {() => void} done */
export function togglePause(id, paused, done) {
  const change = async () => call("PATCH", `campaigns/${step(id)}`, { paused });
  attempt(`Could not ${paused ? "pause" : "resume"} ${id}`, change, done);
}

/** @param {() => void} done */
export function newCampaign(done) {
  const open = async () => {
    /** @type {{accounts: Account[]}} */
    const { accounts } = await get("accounts", { limit: "1000" });
    const id = el("input", { required: true, autocomplete: "off" });
    const account = el("input", { required: true, list: "accounts", value: accounts[0]?.id });
    const known = accounts.map((account) => el("option", { value: account.id }));
    const form = settingsForm([field("Id", id), field("Account", account)]);
    form.adopt({ timezone: "UTC", pacing: "asap", pricing: { model: "media" } });
    const submit = async () =>
      create(`campaigns/${step(id.value)}`, { ...form.patch(), account: account.value });
    const fields = [form.grid, el("datalist", { id: "accounts" }, ...known)];
    ask("New campaign", "Create", fields, submit, done);
  };
  attempt("Could not open the form", open, () => {});
}

/** @param {string} id @param {() => void} done */
export function editCampaign(id, done) {
  const open = async () => {
    const [path, form] = [`campaigns/${step(id)}`, settingsForm([])];
    let etag = "";
    const read = async () => {
      const response = await call("GET", path);
      const changes = form.adopt(await response.json());
      etag = response.headers.get("ETag") ?? "";
      return changes;
    };
    const save = async () => {
      try {
        await call("PATCH", path, form.patch(), { "If-Match": etag });
      } catch (error) {
        if (!hasStatus(error, 412)) throw error;
        const [typed, changes] = [form.changed(), await read()];
        // An earlier try whose reply was lost may have saved all of it.
        if (!typed.every(form.isSaved)) throw new Error(overtaken(changes));
      }
    };
    await read();
    const stays = note("Only what you change is saved. Caps and attribution stay as they are.");
    ask(`Edit ${id}`, "Save", [form.grid, stays], save, done);
  };
  attempt("Could not open the campaign", open, () => {});
}

/** @param {string[]} changes */
function overtaken(changes) {
  return [
    "Someone else saved this campaign first, so your changes are not saved yet.",
    ...(changes.length > 0 ? changes : ["They changed a setting that is not shown here."]),
    "What you typed is still here. Check it, and save again.",
  ].join("\n");
}

/** The fields of a campaign's settings, which know what the user has changed. @param {HTMLElement[]} first */
function settingsForm(first) {
  const grid = el("div", { class: "fields" }, ...first, ...settingsFields());
  const controls = /** @type {Control[]} */ ([...grid.querySelectorAll("[name]")]);
  /** @type {Map<Control, string>} What the server has for each. */
  const saved = new Map(controls.map((control) => [control, control.value]));
  const showPricing = () => {
    const model = controls.find(({ name }) => name === "pricing.model")?.value ?? "media";
    for (const control of controls) {
      const [outer, part] = control.name.split(".");
      if (outer === "pricing" && part !== "model")
        control.disabled = !PRICING_FIELDS[model].includes(part);
      if (outer === "unlimited_media_cost") control.disabled = !PAID_BY_OUTCOME.includes(model);
    }
  };
  grid.addEventListener("change", showPricing);
  /** @param {Control} control */
  const isSaved = (control) => control.value === saved.get(control);
  const changed = () => controls.filter((control) => !control.disabled && !isSaved(control));
  return {
    grid,
    isSaved,
    changed,
    /** Shows these settings wherever the user has typed nothing, and says which differ from the last. @param {any} settings */
    adopt(settings) {
      const changes = [];
      for (const control of controls) {
        const [outer, part] = control.name.split(".");
        const value = String((part ? settings[outer]?.[part] : settings[outer]) ?? "");
        if (value === saved.get(control)) continue;
        changes.push(`${control.ariaLabel} is now ${value || "not set"}.`);
        if (isSaved(control)) control.value = value;
        saved.set(control, value);
      }
      showPricing();
      return changes;
    },
    /** What the user has changed, as a merge patch. The server drops another model's prices. */
    patch() {
      /** @type {Record<string, any>} */
      const patch = {};
      for (const control of changed()) {
        const [outer, part] = control.name.split(".");
        const value = control.value || null;
        if (part) patch[outer] = { ...patch[outer], [part]: value };
        else patch[outer] = outer === "unlimited_media_cost" ? value !== null : value;
      }
      return patch;
    },
  };
}

function settingsFields() {
  /** @param {string} name @param {import("./dom.js").Attributes} more */
  const input = (name, more) => el("input", { name, autocomplete: "off", ...more });
  const [time, limit] = [
    { placeholder: "YYYY-MM-DDThh:mm:ssZ" },
    { ...AMOUNT, placeholder: "no limit" },
  ];
  return [
    field("Daily budget", input("budget.daily", limit)),
    field("Lifetime budget", input("budget.lifetime", limit)),
    field("Hourly budget", input("budget.hourly", limit)),
    field("Pacing", select("pacing", PACINGS)),
    field("Start", input("start", time)),
    field("End", input("end", time)),
    field("Time zone", input("timezone", { placeholder: "UTC" })),
    field("Pricing", select("pricing.model", MODELS)),
    field("Margin (0.2 is 20%)", input("pricing.margin", AMOUNT)),
    field("Fee per 1,000", input("pricing.fee_cpm", AMOUNT)),
    field("Rate", input("pricing.rate", { ...AMOUNT, required: true })),
    field("Action's name", input("pricing.action", { required: true })),
    field("Media cost", select("unlimited_media_cost", MEDIA_LIMITS)),
    field("App that is installed", input("app", { placeholder: "none" })),
    field("Dispute a CPM above", input("max_cpm", { ...AMOUNT, placeholder: "the ledger's" })),
  ];
}
