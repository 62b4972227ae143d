// Dialogs that send something, and stay open if that fails.

import { el, update } from "./dom.js";
import { messageOf } from "./format.js";

/** The attributes of an input of money. */
export const AMOUNT = {
  inputmode: "decimal",
  pattern: "\\d+(\\.\\d{1,9})?",
  title: "A decimal such as 12.50",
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
export function attempt(title, action, done) {
  action().then(done, (error) => {
    ask(title, "Try again", [], action, done);
    update(
      /** @type {Element} */ (document.querySelector("dialog:last-of-type .problem")),
      messageOf(error),
    );
  });
}

/** An id for an entry by hand, which makes it count once. `randomUUID` is missing over plain HTTP. */
export function newReference() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(8))];
  return `console-${bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
}
