// One batch, under its heading: its counts, and a page of its items with their rows and pictures.

import * as api from "./api.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { filesOf, gallery, isPicture } from "./outputs.js";
import {
  STATES, download, empty, explained, hasEnded, jobLink, legend, offsetOf, pageBefore, pager, pill, prose, section, table,
  tabs,
  totalsBar, waiting,
} from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { File } from "./outputs.js" */
/** @import { Batch, Item } from "./types.js" */

export const ITEMS_PAGE = 48;
/** Of one item: the files that are looked at, the pictures among them that are shown, and its rows. */
const MOST = { files: 100, pictures: 4, rows: 3 };
const MOST_COLUMNS = 8;

/** @type {(batch: Batch, query: URLSearchParams) => Promise<Content>} */
export async function batchView(batch, query) {
  const { totals, items } = batch;
  const [path, filter, offset] = [`#/jobs/${batch.job_id}`, { show: query.get("show") }, offsetOf(query)];
  const found = await Promise.all(items.map((item) => (batch.via ? [] : filesOfItem(item))));
  const pictures = found.flatMap((files) => files?.filter(isPicture).slice(0, MOST.pictures) ?? []);
  const counted = STATES.filter((state) => totals[state]);
  const cost = totals.charged > 0 ? `${show.credits(totals.charged)} credits` : "";
  const remarks = [show.counted(totals.items, "item"), cost, batch.output_path && `saved in ${batch.output_path}`];
  return [
    h("div.card.stack.tight", {},
      totalsBar(totals),
      h("div.heading", {},
        legend(counted.map((state) => [state, `${show.number(totals[state])} ${state.replace("_", " ")}`])),
        h("small.last", {}, remarks.filter(Boolean).join(" · ")))),
    waiting(batch.waiting),
    pictures.length > 0 && section("Pictures", null, gallery(pictures)),
    section("Items",
      h("div.buttons", {},
        batch.csv_url && download(here(batch.csv_url), "CSV"),
        tabs(path, filter, "show", [["", "All"], ["problems", "Problems"]])),
      items.length ? itemTable(items, found) : empty("No such items", "Choose All to see every item.")),
    // Problems lie at any positions, so the way back from a page of them is to the first.
    pager(path, filter, pageBefore(offset, filter.show ? Infinity : ITEMS_PAGE), batch.next_offset),
  ];
}

/** The node's own link, by way of whichever port or tunnel led to this page. @type {(url: string) => string} */
const here = (url) => new URL(url).pathname;

/** Null for the run of a web task, which is no job. @type {(item: Item) => Promise<File[] | null>} */
async function filesOfItem({ execution_id: id, state }) {
  if (!id || !hasEnded(state)) return [];
  try {
    return filesOf(id, await api.outputs(id, { limit: MOST.files }), 0);
  } catch (error) {
    if (error instanceof api.Refusal) return null;
    throw error;
  }
}

/** A row's fields. One that is no object is the single field `Output`. @type {(row: unknown) => Map<string, unknown>} */
const fields = (row) =>
  new Map(row && typeof row === "object" && !Array.isArray(row) ? Object.entries(row) : [["Output", row]]);

/** @type {(value: unknown) => string} */
const spell = (value) => (typeof value === "string" ? show.plain(value) : (JSON.stringify(value) ?? "")).slice(0, 200);

/** @type {(items: Item[], found: (File[] | null)[]) => Content} */
function itemTable(items, found) {
  const rows = items.map((item) => item.rows.slice(0, MOST.rows).map(fields));
  const names = [...new Set(rows.flat().flatMap((row) => [...row.keys()]))].slice(0, MOST_COLUMNS);
  /** @type {[string, string][]} */
  const columns = names.map((name) => [name, "value"]);
  return table([["#", "amount"], ["State", ""], ["Item", "item"], ["Computer", ""], ...columns], items.map((item, index) => {
    const { position, label, execution_id: id, error, results_page, ran_on, notes } = item;
    const hasMore = item.rows_truncated || item.rows.length > MOST.rows;
    return {
      key: String(position),
      cells: [
        String(position),
        pill(item.state),
        [
          h("div.line", {},
            id && found[index] ? jobLink(id, label || id) : h("span.mono", {}, label),
            hasMore && results_page && h("a.more", { href: here(results_page) }, "All rows →")),
          error && h("small.problem", {}, explained(error)),
          notes?.map((note) => h("div", {}, h("small", {}, prose(note)))),
        ],
        ran_on && ran_on.name + (ran_on.relation === "community" ? " (a member's)" : ""),
        ...names.map((name) => rows[index].map((row) => h("div", {}, spell(row.get(name)) || " "))),
      ],
    };
  }));
}
