// The pieces that several views are made of.

import { address } from "./api.js";
import { h } from "./dom.js";
import * as show from "./format.js";

/** @import { Query } from "./api.js" */
/** @import { Content, Contents, Tag } from "./dom.js" */
/** @import { State, Totals, Waiting } from "./types.js" */

/** In the order of a bar. @type {State[]} */
export const STATES = [
  "succeeded", "failed", "refused", "cancelled", "collecting", "running", "preparing", "queued", "not_started",
];

const ICONS = {
  computer: "M4 5h16v11H4zM9 20h6M12 16v4",
  people: "M9 11a3 3 0 1 0 0-6 3 3 0 0 0 0 6M3 19c0-3 2.5-5 6-5s6 2 6 5M16 5.2a3 3 0 0 1 0 5.6M18 14.5c2 .7 3 2.3 3 4.5",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  theme: "M12 3a9 9 0 1 0 9 9 7 7 0 0 1-9-9",
};

/** @type {(name: keyof typeof ICONS) => Tag} */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));

/** @type {(state: State) => boolean} */
export const hasEnded = (state) => !["queued", "preparing", "running", "collecting"].includes(state);

/** @type {(state: State) => Tag} */
export const pill = (state) => h("span.pill", { class: state }, show.capital(state));

/** @type {(name: string | null) => Content} */
export const tag = (name) => name && h("a.tag", { href: address("#/jobs", { tag: name }) }, name);

/** @type {(id: string, text?: string) => Tag} */
export const jobLink = (id, text = id) => h("a.mono", { href: `#/jobs/${id}` }, text);

/** @type {(moment: string) => Tag} */
export const when = (moment) => h("time", { datetime: moment, title: show.localTime(moment) }, show.ago(moment));

/** @type {(url: string, label: string) => Tag} */
export const download = (url, label) => h("a.more", { href: url, download: "" }, icon("download"), label);

/** @type {(title: string, aside: Content, ...contents: Contents) => Tag} */
export const section = (title, aside, ...contents) =>
  h("section", {}, h("header", {}, h("h2", {}, title), aside), contents);

/** A message of the node's, with what it quotes as code. @type {(message: string) => Contents} */
export const prose = (message) => message.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** A cause, with its hint on the next line. @type {(problem: { message: string, hint?: string }) => Contents} */
export const explained = ({ message, hint }) => [prose(message), hint && [h("br", {}), prose(`Hint: ${hint}`)]];

/** @type {(tone: "failed" | "queued" | "quiet", title: string, ...contents: Contents) => Tag} */
export const callout = (tone, title, ...contents) => h("div.callout", { class: tone }, h("strong", {}, title), contents);

/** @type {(title: string, hint: string) => Tag} */
export const empty = (title, hint) => h("div.card.empty", {}, h("strong", {}, title), h("p", {}, prose(hint)));

/** @type {(label: string, value: Content, note: Content) => Tag} */
export const figure = (label, value, note) =>
  h("div.card.figure", {}, h("span", {}, label), h("strong", {}, value), h("small", {}, note));

/** Names and values, without those that have no value. @type {(pairs: [string, Content][]) => Tag} */
export const facts = (pairs) =>
  h("dl", {}, pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** @type {(reasons: Waiting[]) => Content} */
export const waiting = (reasons) =>
  reasons.length > 0 && callout("queued", "Why it waits", facts(reasons.map((it) => [it.name, prose(it.message)])));

/**
 * A bar of `parts`, each a class and an amount out of `whole`.
 * @param {[string, number][]} parts
 * @param {number} whole
 */
export function bar(parts, whole) {
  const share = (/** @type {number} */ amount) => `${whole > 0 ? (100 * Math.max(amount, 0)) / whole : 0}%`;
  let before = 0;
  const pieces = parts.map(([tone, amount]) => {
    before += amount;
    return h("rect", { class: tone, x: share(before - amount), width: share(amount), height: "100%" });
  });
  return h("svg.bar", { "aria-hidden": true }, pieces);
}

/** @type {(totals: Totals) => Tag} */
export const totalsBar = (totals) => bar(STATES.map((state) => [state, totals[state]]), totals.items);

/** @type {(entries: [string, string][]) => Tag} */
export const legend = (entries) => h("ul.legend", {}, entries.map(([tone, text]) => h("li", { class: tone }, text)));

/**
 * A table. Each column is a heading and the class of its cells.
 * @param {[string, string][]} columns
 * @param {{ key: string, cells: Contents }[]} rows
 */
export function table(columns, rows) {
  const head = h("tr", {}, columns.map(([name, kind]) => h("th", { class: kind, scope: "col" }, name)));
  const body = rows.map(({ key, cells }) =>
    h("tr", { key }, cells.map((cell, index) => h("td", { class: columns[index][1] }, cell))));
  return h("div.card.table", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Links that each give `name` one value, and keep the rest of `query`.
 * @type {(path: string, query: Query, name: string, choices: [string, string][]) => Tag}
 */
export const tabs = (path, query, name, choices) =>
  h("nav.tabs", { "aria-label": name }, choices.map(([value, label]) =>
    h("a", { href: address(path, { ...query, [name]: value }), "aria-current": (query[name] ?? "") === value }, label)));

/** Links to two other offsets, where there are such. @type {(path: string, query: Query, back: number | null, on: number | null) => Content} */
export function pager(path, query, back, on) {
  /** @type {(offset: number | null, label: string) => Content} */
  const link = (offset, label) => offset !== null && h("a.button", { href: address(path, { ...query, offset }) }, label);
  return (back ?? on) !== null && h("nav.pager", { "aria-label": "Pages" }, link(back, "← Back"), link(on, "More →"));
}

/** @type {(query: URLSearchParams) => number} */
export const offsetOf = (query) => Math.min(Math.max(Number.parseInt(query.get("offset") ?? "") || 0, 0), 1e9);

/** @type {(offset: number, size: number) => number | null} */
export const pageBefore = (offset, size) => (offset > 0 ? Math.max(offset - size, 0) : null);
