// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

/** A phone shows each row of a wider table as a list. */
const PHONE_COLUMNS_MAX = 4;

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {...Child} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => typeof child === "string" || child instanceof Node));
  return element;
}

/**
 * Gives `parent` these children, changing only what differs, so that a live update keeps the focus,
 * the selection and the scroll position. An element that stays keeps its old listeners, so one with
 * a listener has a `data-key` that names all that the listener depends on.
 * @param {Element} parent @param {...Child} children
 */
export function update(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], [...el("div", {}, ...children).childNodes]];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (!old) parent.append(fresh);
    else if (old instanceof Text && fresh instanceof Text) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (old instanceof HTMLElement && fresh instanceof HTMLElement && isSame(old, fresh)) {
      for (const name of old.getAttributeNames())
        if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      update(old, ...fresh.childNodes);
    } else old.replaceWith(fresh);
  });
}

/** @param {HTMLElement} one @param {HTMLElement} other */
function isSame(one, other) {
  return one.tagName === other.tagName && one.dataset.key === other.dataset.key;
}

/** @param {string} page @param {Record<string, string>} query */
export function address(page, query) {
  return `#${page}?${new URLSearchParams(query)}`;
}

/** @param {string} title @param {...Child} children */
export function card(title, ...children) {
  return el("section", { class: "card" }, el("h2", {}, title), ...children);
}

/** @param {string} label @param {Child} value @param {Child} [detail] */
export function tile(label, value, detail) {
  const parts = [
    el("dt", {}, label),
    el("dd", { class: "value" }, value),
    el("dd", { class: "note" }, detail),
  ];
  return el("dl", { class: "card tile" }, ...parts);
}

/** @param {"good" | "warn" | "bad" | "idle"} tone @param {string} text */
export function badge(tone, text) {
  return el("span", { class: `badge ${tone}` }, text);
}

/** @param {string} text */
export function note(text) {
  return el("p", { class: "note" }, text);
}

/** @param {string} text */
export function problem(text) {
  return el("p", { class: "problem" }, text);
}

/** @param {string} label @param {number} part @param {number} whole */
export function bar(label, part, whole) {
  const share = whole > 0 ? Math.min(Math.max(part / whole, 0), 1) : 0;
  return el("progress", { "aria-label": label, max: 1, value: share.toFixed(4) });
}

/** @param {string} text @param {string} subject What it acts on. @param {() => unknown} click */
export function button(text, subject, click) {
  const label = `${text} ${subject}`.trim();
  return el(
    "button",
    { type: "button", "aria-label": label, "data-key": subject || text, click },
    text,
  );
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  control.setAttribute("aria-label", label);
  return el("label", {}, el("span", {}, label), control);
}

/** @param {string} name @param {(string | string[])[]} options Values, or a value and its text. @param {string} [chosen] */
export function select(name, options, chosen) {
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  return el(
    "select",
    { name },
    ...pairs.map(([value, text]) => el("option", { value, selected: value === chosen }, text)),
  );
}

/**
 * @param {string} label
 * @param {(string | {number: string})[]} columns A heading, or that of a column of numbers.
 * @param {Child[][]} rows
 * @param {string} [whenEmpty]
 */
export function table(label, columns, rows, whenEmpty = "None.") {
  if (rows.length === 0) return note(whenEmpty);
  const classes = columns.map((column) => typeof column !== "string" && "number");
  const names = columns.map((column) => (typeof column === "string" ? column : column.number));
  const head = el(
    "tr",
    {},
    ...names.map((name, at) => el("th", { scope: "col", class: classes[at] }, name)),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      {},
      ...row.map((cell, at) => el("td", { class: classes[at], "data-label": names[at] }, cell)),
    ),
  );
  const whole = el(
    "table",
    { "aria-label": label },
    el("thead", {}, head),
    el("tbody", {}, ...body),
  );
  return el("div", { class: columns.length > PHONE_COLUMNS_MAX ? "scroll wide" : "scroll" }, whole);
}
