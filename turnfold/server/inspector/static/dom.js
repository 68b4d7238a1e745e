// Every element is made here, and a string only ever becomes a text node.

import { search } from "./api.js";

/** `tag` may carry classes, as in "p.note". Children that are null, false or empty are skipped. */
export function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key, value);
    else if (value === true) node.setAttribute(key, "");
    else if (value !== false && value != null) node.setAttribute(key, value);
  }
  node.append(...present(children));
  return node;
}

export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export const address = (path, parameters = {}) => `#${path}?${search(parameters)}`.replace(/\?$/, "");

export function go(path, parameters) {
  const target = address(path, parameters);
  if (location.hash === target) dispatchEvent(new Event("hashchange"));
  else location.hash = target;
}

export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, name] = units.find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${name}`;
}

export function time(moment) {
  const date = new Date(moment);
  const text = isNaN(date) ? moment : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return el("time", { datetime: moment }, text);
}

/** Someone else's words: isolated, so that a direction mark in them cannot reorder the page's own. */
export const name = (text) => el("bdi", text);
export const said = (text) => el("div.said", { dir: "auto" }, text);

/** One of Turnfold's own sentences, in which backticks mark code. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? el("code", part) : part));

export const badge = (text, tone = "plain") => el(`span.badge.${tone}`, text);
export const note = (text, tone = "plain") => el(`p.note.${tone}`, prose(text));
export const empty = (title, text) => el("div.empty", el("h2", title), el("p", prose(text)));
export const dotted = (...items) => el("div.dotted", items.filter(Boolean).map((item) => el("span", item)));

export function figures(items) {
  return el("dl.figures", items.map(([label, value]) => el("div", el("dt", label), el("dd", value))));
}

export function field(label, attributes) {
  return el("label.field", el("span", label), el("input", { autocomplete: "off", ...attributes }));
}

export function form(tag, submit, ...children) {
  const handle = (event) => {
    event.preventDefault();
    submit(Object.fromEntries(new FormData(event.target)));
  };
  return el(`form.${tag}`, { submit: handle }, children);
}

/** On a phone each row becomes a card, and each cell shows its column's name. */
export function table(label, columns, rows) {
  const cell = (value, index) => el("td", { "data-label": columns[index] }, el("div", value));
  return el(
    "table",
    { "aria-label": label },
    el("thead", el("tr", columns.map((column) => el("th", { scope: "col" }, column)))),
    el("tbody", rows.map((row) => el("tr", row.map(cell)))),
  );
}

export function pager(...links) {
  const shown = present(links.map(([label, href]) => href && el("a.button", { href }, label)));
  return shown.length > 0 && el("nav.pager", { "aria-label": "Pages" }, shown);
}

export function failure(error, retry) {
  return el(
    "div.note.bad",
    { role: "alert" },
    el("p", prose(capital(error.message))),
    (!error.status || error.status >= 429) && el("button", { type: "button", click: retry }, "Try again"),
  );
}
