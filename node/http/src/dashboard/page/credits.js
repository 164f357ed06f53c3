// Balances, credits over time, cost by tag, and receipts.

import * as api from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { bar, download, empty, figure, jobLink, legend, section, table, tabs, tag, when } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Account, Place, Receipt, TagCost } from "./types.js" */
/** @typedef {{ label: string, periods: number, start: (now: Date, back: number) => number, spelt: Intl.DateTimeFormatOptions }} Span */

const RECEIPTS = 50;
const TAGS = 12;

/** By the value of `span` in the address. @type {Map<string, Span>} */
const SPANS = new Map([
  ["hour", {
    label: "Hour", periods: 60, spelt: { timeStyle: "short" },
    start: (now, back) => now.setSeconds(0, 0) - back * 60_000,
  }],
  ["", {
    label: "Day", periods: 24, spelt: { timeStyle: "short" },
    start: (now, back) => now.setMinutes(0, 0, 0) - back * 3_600_000,
  }],
  ["month", {
    label: "Month", periods: 30, spelt: { month: "short", day: "numeric" },
    start: (now, back) => new Date(now.getFullYear(), now.getMonth(), now.getDate() - back).getTime(),
  }],
]);

/** @param {Place} place */
export async function creditsView({ query }) {
  const [{ communities, tags }, { receipts, more }, history] =
    await Promise.all([api.credits(), api.receipts(RECEIPTS), overTime(query.get("span") ?? "")]);
  if (!communities.length && !receipts.length) {
    const hint = "Jobs on your own computers are free. To trade with friends, run `pitchin community create NAME`.";
    return [h("h1", {}, "Credits"), empty("You are in no community", hint)];
  }
  return [
    h("div.heading", {}, h("h1", {}, "Credits"), h("small", {}, "One credit is one core for one minute")),
    communities.map(account),
    h("div.split", {}, history, section("Cost by tag", null, costs(tags))),
    section("Receipts", receipts.length > 0 && download(api.RECEIPTS_URL, "Export all"),
      receiptTable(receipts), more && h("small", {}, `These are the latest ${RECEIPTS}.`)),
  ];
}

/** @param {Account} account */
function account({ name, balance, available, held, line }) {
  return h("div.figures", {},
    figure("Balance", show.signed(balance), `in ${name}`),
    figure("Available", show.credits(available), "to spend now"),
    figure("Held", show.credits(held), "for unfinished jobs"),
    figure("Line", show.credits(line), "how far below zero"));
}

/** @type {(chosen: string) => Promise<Content>} */
async function overTime(chosen) {
  const span = SPANS.get(chosen);
  if (!span) return overTime("");
  const starts = Array.from({ length: span.periods }, (_, back) => new Date(span.start(new Date(), back)));
  const periods = await api.history(starts.reverse());
  const sum = (/** @type {"earned" | "paid"} */ way) => show.credits(periods.reduce((all, it) => all + it[way], 0));
  return section("On this computer",
    tabs("#/credits", { span: chosen }, "span", [...SPANS].map(([value, { label }]) => [value, label])),
    h("div.card.stack.tight", {},
      legend([["succeeded", `${sum("earned")} earned`], ["preparing", `${sum("paid")} paid`]]),
      chart(periods, (start) => start.toLocaleString(undefined, span.spelt))));
}

/** @param {TagCost[]} tags The dearest first. */
function costs(tags) {
  if (!tags.length) return empty("Nothing paid yet", "`--tag NAME` groups jobs and their cost.");
  return h("div.card.stack.tight", {},
    tags.slice(0, TAGS).map((it) => h("div.meter", {},
      tag(it.tag) || h("span", {}, "No tag"),
      h("span", {}, h("b", {}, show.credits(it.charged)), ` for ${show.counted(it.receipts, "job")}`),
      bar([["preparing", it.charged]], tags[0].charged))),
    tags.length > TAGS && h("small", {}, `${tags.length - TAGS} more cost less.`));
}

/** @param {Receipt[]} receipts */
function receiptTable(receipts) {
  if (!receipts.length) return empty("No receipts", "A job on a member's computer, or a member's job here, leaves one.");
  /** @type {[string, string][]} */
  const columns = [["With", "main"], ["Job", "wide"], ["Tag", "wide"], ["Ran for", "wide amount"], ["Issued", "amount"], ["Credits", "amount"]];
  return table(columns, receipts.map((it) => ({
    key: it.receipt_id,
    cells: [
      [h("div.line", {}, h("span", {}, it.with)), h("small", {}, `${it.community} · ${it.receipt_id.slice(0, 12)}`)],
      it.job_id && jobLink(it.job_id),
      tag(it.tag),
      show.duration(it.seconds * 1000),
      it.issued_at && when(it.issued_at),
      h("b", { class: !it.paid && "earned" }, show.signed(it.paid ? -it.charged : it.charged)),
    ],
  })));
}
