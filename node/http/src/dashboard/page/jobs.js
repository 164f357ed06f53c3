// The list of jobs and batches.

import * as api from "./api.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { empty, jobLink, offsetOf, pageBefore, pager, pill, table, tabs, tag, totalsBar, when } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Job, Place } from "./types.js" */

const PAGE = 30;
const FILTERS = ["running", "queued", "succeeded", "failed", "cancelled"];

/** @param {Place} place */
export async function jobsView({ query }) {
  const [filter, offset] = [{ status: query.get("status"), tag: query.get("tag") }, offsetOf(query)];
  const { jobs, more } = await api.jobs({ ...filter, offset, limit: PAGE });
  /** @type {[string, string][]} */
  const choices = FILTERS.map((status) => [status, show.capital(status)]);
  const untagged = api.address("#/jobs", { status: filter.status });
  return [
    h("div.heading", {},
      h("h1", {}, "Jobs"),
      filter.tag && h("a.tag", { href: untagged, title: "Show every tag" }, `${filter.tag} ×`),
      tabs("#/jobs", filter, "status", [["", "All"], ...choices])),
    jobs.length || !(filter.status || filter.tag || offset)
      ? jobTable(jobs)
      : empty("No job matches", "Choose All to see every job."),
    pager("#/jobs", filter, pageBefore(offset, PAGE), more ? offset + PAGE : null),
  ];
}

/** @param {Job[]} jobs */
export function jobTable(jobs) {
  if (!jobs.length) return empty("No jobs yet", "Try `pitchin run -- uname -a`.");
  /** @type {[string, string][]} */
  const columns = [
    ["Status", ""], ["Command", "main"], ["Where", "wide"], ["Ran for", "wide amount"], ["Credits", "wide amount"],
    ["Submitted", "wide amount"],
  ];
  return table(columns, jobs.map((job) => ({
    key: job.job_id,
    cells: [
      pill(job.status),
      [
        h("div.line", {}, jobLink(job.job_id, show.command(job.command).slice(0, 300) || job.image), tag(job.tag)),
        h("small", {}, [job.job_id, job.via && `via ${job.via.holder}`, remark(job)].filter(Boolean).join(" · ")),
      ],
      where(job),
      job.timings.running_ms > 0 && show.duration(job.timings.running_ms),
      job.charged > 0 && show.credits(job.charged),
      when(job.created_at),
    ],
  })));
}

/** @type {(job: Job) => Content} */
function where({ totals, ran_on }) {
  return totals ? totalsBar(totals) : ran_on?.name;
}

/** The one thing most worth knowing beside its status. @param {Job} job */
function remark({ totals, waiting, error, exit_code, image }) {
  if (totals) return `batch, ${show.number(totals.succeeded)} of ${show.number(totals.items)} done`;
  if (waiting.length) return waiting.slice(0, 3).map((it) => `${it.name}: ${it.message}`).join("; ");
  if (error) return error.code === "exit" ? `exit ${exit_code}` : error.code.replaceAll("_", " ");
  return image;
}
