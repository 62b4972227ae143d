// The dialogs that make an account, and add money to one.

import { call, create, hasStatus, step } from "./api.js";
import { AMOUNT, ask, newReference } from "./dialog.js";
import { el, field, note, select } from "./dom.js";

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
    () => create(`accounts/${step(id.value)}`, { prepaid: terms.value === "prepaid" }),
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
  const amount = el("input", {
    ...AMOUNT,
    pattern: `-?${AMOUNT.pattern}`,
    required: true,
    value: unconfirmed?.amount,
  });
  const id = el("input", { required: true, value: unconfirmed?.id ?? newReference() });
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
