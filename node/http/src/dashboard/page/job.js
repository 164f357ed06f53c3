// One job: why it waits or failed, its logs as they grow, and its files.

import { jobButton } from "./actions.js";
import * as api from "./api.js";
import { ITEMS_PAGE, batchView } from "./batch.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { fileTable, filesOf, gallery, isPicture } from "./outputs.js";
import {
  bar, callout, download, explained, facts, hasEnded, jobLink, legend, offsetOf, pageBefore, pager, pill, prose, section,
  tag,
  waiting, when,
} from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Batch, Job, Place, Progress, Via } from "./types.js" */

const FILES_PAGE = 48;
const PHASES = /** @type {const} */ (["queued", "preparing", "running", "collecting"]);
/** @type {Record<string, string | undefined>} */
const STEPS = {
  image: "Getting the image on",
  setup: "Setting the image up on",
  inputs: "Sending files to",
  outputs: "Fetching results from",
  checking: "Checking the result from",
};

/** An id names a job or a batch. @param {Place} place */
export async function jobView({ id, query }) {
  const [offset, only_problems] = [offsetOf(query), query.get("show") === "problems"];
  const record = await api.job(id, { offset, only_problems, limit: ITEMS_PAGE });
  if ("items" in record) return [heading(record, "Batch", record.work), await batchView(record, query)];
  const { error, notes, skipped } = record;
  return [
    heading(record, "Job", record.command.length ? record.command : [record.image]),
    error && callout("failed", "Why it failed", h("p", {}, explained(error))),
    waiting(record.waiting),
    record.progress && step(record.progress),
    notes.length > 0 && callout("quiet", "Notes", notes.map((note) => h("p", {}, prose(note)))),
    skipped.length > 0 && callout("quiet", "Left behind", facts(skipped.map((it) => [it.path, it.reason]))),
    h("div.split", {},
      h("div.stack", {}, await files(record, offset), log(record, "stdout"), record.stderr && log(record, "stderr")),
      h("div.stack", {}, section("Details", null, h("div.card", {}, details(record))), phases(record))),
  ];
}

/** @type {(record: Job | Batch, kind: string, words: string[]) => Content} */
function heading(record, kind, words) {
  return h("div.card.subject", {},
    h("div.heading", {},
      h("h1", {}, `${kind} `, h("span.mono", {}, record.job_id)), pill(record.status), tag(record.tag),
      h("small", {}, when(record.created_at)), h("div.buttons", {}, jobButton(record))),
    h("pre", {}, show.command(words)),
    record.via && handover(record.via));
}

/** @type {(via: Via) => Content} */
function handover({ holder, origin, state, problem }) {
  /** @type {Record<string, string | undefined>} */
  const whereabouts = {
    sending: `, which does not have all of it yet; keep ${origin} on`,
    withdrawn: ", which never started it",
    uncollected: `, where results wait for ${origin}`,
    collected: `; ${origin} has the results`,
  };
  return [
    h("small", {}, `Handed to ${holder}${whereabouts[state] ?? ` by ${origin}`}.`),
    problem && h("p.problem", {}, prose(problem)),
  ];
}

/** @type {(progress: Progress) => Content} */
function step({ activity, computer, done_bytes, total_bytes }) {
  const doing = STEPS[activity];
  return doing && callout("quiet", `${doing} ${computer ?? "its computer"}`, total_bytes > 0 && [
    bar([["running", done_bytes]], total_bytes),
    h("small", {}, `${show.bytes(done_bytes)} of ${show.bytes(total_bytes)}`),
  ]);
}

/** @type {(text: string, at: number) => string} */
function withGap(text, at) {
  const characters = [...text];
  return `${characters.slice(0, at).join("")}\n[…]\n${characters.slice(at).join("")}`;
}

/** @type {(job: Job, name: "stdout" | "stderr") => Content} */
function log(job, name) {
  const gap = name === "stdout" ? job.stdout_gap : undefined;
  const text = show.plain(gap === undefined ? job[name] : withGap(job[name], gap));
  const silence = hasEnded(job.status) ? "It printed nothing." : "Nothing yet.";
  const title = name === "stdout" ? "Output" : "Standard error";
  return section(title, text && download(api.logUrl(job.job_id, name), "Whole log"),
    h("div.log", { id: name, tabindex: 0 }, h("pre", { class: !text && "silent" }, text || silence)),
    job.truncated && name === "stdout" && h("small", {}, "Only the start and the end of a long log are shown."));
}

/** @type {(job: Job, offset: number) => Promise<Content>} */
async function files({ job_id: id, output_count, output_bytes, via }, offset) {
  if (!output_count) return null;
  const page = filesOf(id, await api.outputs(id, { offset, limit: FILES_PAGE }), offset);
  const next = offset + FILES_PAGE;
  return section("Files", h("small", {}, `${show.counted(output_count, "file")}, ${show.bytes(output_bytes)}`),
    // The node reads back only the outputs of jobs that it queued itself.
    via ? fileTable(page, false) : [gallery(page.filter(isPicture)), fileTable(page.filter((it) => !isPicture(it)), true)],
    pager(`#/jobs/${id}`, {}, pageBefore(offset, FILES_PAGE), next < output_count ? next : null));
}

/** @param {Job} job */
function details(job) {
  const { ran_on, usage } = job;
  return facts([
    ["Computer", ran_on && ran_on.name + (ran_on.relation === "community" ? " (a member's)" : "")],
    ["Image", job.image],
    ["Sandbox", job.sandbox],
    ["Exit code", job.exit_code?.toString()],
    ["Attempts", job.attempts > 1 && String(job.attempts)],
    ["Batch", job.batch_id && jobLink(job.batch_id)],
    ["Retry of", job.retry_of && jobLink(job.retry_of)],
    ["CPU time", usage && show.duration(usage.cpu_ms)],
    ["Peak memory", usage && show.bytes(usage.peak_memory_bytes)],
    ["Not capped", job.unenforced.join(", ")],
    ["Sent", job.bytes_sent > 0 && show.bytes(job.bytes_sent)],
    ["Cost", job.charged > 0 ? `${show.credits(job.charged)} credits` : hasEnded(job.status) && "Free"],
    ["Result", job.cached ? "From the cache" : job.verified ? "Confirmed by a second computer"
      : ran_on?.relation === "community" && job.sandbox && "Unverified: no second computer confirmed it"],
    ["Saved in", job.output_path && h("span.mono", {}, job.output_path)],
  ]);
}

/** @type {(job: Job) => Content} */
function phases({ timings }) {
  /** @type {[string, number][]} */
  const spent = PHASES.map((phase) => [phase, timings[`${phase}_ms`]]);
  const whole = spent.reduce((sum, [, ms]) => sum + ms, 0);
  return whole > 0 && section("Time", h("small", {}, show.duration(whole)), h("div.card.stack.tight", {},
    bar(spent, whole),
    legend(spent.filter(([, ms]) => ms).map(([phase, ms]) => [phase, `${show.duration(ms)} ${phase}`]))));
}
