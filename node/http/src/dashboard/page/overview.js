// The first view: the figures, the computers, the workspaces and the latest jobs.

import * as api from "./api.js";
import { computerCards, lendingCard } from "./computers.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { memberJobSection } from "./here.js";
import { jobTable } from "./jobs.js";
import { figure, section } from "./parts.js";
import { workspaceSection } from "./workspaces.js";

/** @import { Place } from "./types.js" */

const COMPUTERS = 8;
const JOBS = 6;

/** @param {Place} place */
export async function overview({ status }) {
  const [{ jobs }, lending, here, credits] =
    await Promise.all([api.jobs({ limit: JOBS }), api.lending(), api.here(), api.credits()]);
  const online = status.computers.filter((it) => it.online);
  const lenders = online.filter((it) => it.relation === "community").length;
  const sum = (/** @type {"cpus" | "free_cpus"} */ field) => online.reduce((all, it) => all + it[field], 0);
  const account = credits.communities.at(0);
  return [
    h("h1.unseen", {}, "Overview"),
    h("div.figures", {},
      figure("Active jobs", show.number(status.active_jobs), `${show.number(status.queued_jobs)} queued`),
      figure("Free cores", show.number(sum("free_cpus")), `of ${show.number(sum("cpus"))} online`),
      figure("Computers online", show.number(online.length),
        lenders ? `${lenders} lent by members` : `of ${status.computers.length}`),
      account
        ? figure("Credits", show.signed(account.balance), `${show.credits(account.available)} available in ${account.name}`)
        : figure("Credits", "–", "Your own computers are free")),
    section("Computers", h("a.more", { href: "#/computers" }, "All computers →"),
      computerCards(status.computers.slice(0, COMPUTERS)), lendingCard(lending)),
    memberJobSection(here),
    workspaceSection(status.workspaces),
    section("Latest jobs", h("a.more", { href: "#/jobs" }, "All jobs →"), jobTable(jobs.slice(0, JOBS))),
  ];
}
