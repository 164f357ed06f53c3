// Calls the node's HTTP API. Paths are relative, so each carries the key in the page's own address.

/** @import { Batch, Credits, Job, JobHere, Lending, Output, Period, Receipt, Status } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null>} Query */

/** Sums over receipts read them all, so the page asks for those less often. */
const CREDITS_AGE_MS = 10_000;
/** And the list of hand-overs asks every own computer. */
const HANDED_AGE_MS = 5000;

/** The node answered, and did not carry the call out. */
export class Refusal extends Error {}

/** It has nothing of that name. */
class Missing extends Refusal {}

/** The node did not answer. */
export class Silence extends Error {}

/** @type {Map<string, { until: number, answer: Promise<any> }>} */
const remembered = new Map();
/** The ids that are known to name a job, not a batch. @type {Set<string>} */
const jobIds = new Set();

/** `path?query`, without the values that are empty. @type {(path: string, query: Query) => string} */
export function address(path, query) {
  const stated = Object.entries(query).filter(([, value]) => value);
  const search = new URLSearchParams(stated.map(([name, value]) => [name, String(value)]));
  return stated.length ? `${path}?${search}` : path;
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
async function call(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Silence("The node does not answer. Start it with `pitchin up`.");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type") === "application/json";
  if (!isJson) throw new Refusal(await response.text());
  const { message, hint } = (await response.json()).error;
  throw new (response.status === 404 ? Missing : Refusal)(hint ? `${message}; ${hint}` : message);
}

/** As `call`, but an answer serves again for `age` milliseconds. @type {(path: string, age: number) => Promise<any>} */
function recall(path, age) {
  const known = remembered.get(path);
  if (known && known.until > performance.now()) return known.answer;
  const answer = call(path);
  remembered.set(path, { until: performance.now() + age, answer });
  answer.catch((error) => error instanceof Refusal || remembered.delete(path));
  return answer;
}

export const forget = () => remembered.clear();

/** @type {(id: string) => string} */
const ofJob = (id) => `jobs/${encodeURIComponent(id)}`;
/** @type {(id: string) => string} */
const ofBatch = (id) => `batches/${encodeURIComponent(id)}`;
/** @type {(work: Job | Batch) => string} */
const ofWork = ({ job_id, totals }) => (totals ? ofBatch(job_id) : ofJob(job_id));

/** @type {() => Promise<Status>} */
export const status = () => call("status");
/** @type {() => Promise<Lending>} */
export const lending = () => call("lending");
/** @type {() => Promise<JobHere[]>} */
export const here = () => call("here").then((answer) => answer.jobs);
/** Of a job that has ended. @type {(id: string, query: Query) => Promise<Output[]>} */
export const outputs = (id, query) =>
  recall(address(`${ofJob(id)}/outputs`, query), Infinity).then((page) => page.outputs);
/** @type {() => Promise<Credits>} */
export const credits = () => recall("credits", CREDITS_AGE_MS);
/** @type {(limit: number) => Promise<{ receipts: Receipt[], more: boolean }>} */
export const receipts = (limit) => recall(address("receipts", { limit }), CREDITS_AGE_MS);
/** @type {(starts: Date[]) => Promise<Period[]>} */
export const history = (starts) =>
  recall(address("credits/history", { starts: starts.map((it) => it.toISOString()).join() }), CREDITS_AGE_MS)
    .then((answer) => answer.periods);

/**
 * A job, or a batch with the page of its items that `query` names.
 * @param {string} id
 * @param {Query} query
 * @returns {Promise<Job | Batch>}
 */
export async function job(id, query) {
  if (!jobIds.has(id)) {
    try {
      return await call(address(ofBatch(id), query));
    } catch (error) {
      if (!(error instanceof Missing)) throw error;
    }
  }
  const record = await call(ofJob(id));
  jobIds.add(record.job_id);
  return record;
}

/**
 * A page of this computer's jobs. The first also has those that were handed over with `--via`.
 * @param {Query} query
 * @returns {Promise<{ jobs: Job[], more: boolean }>}
 */
export async function jobs(query) {
  /** @type {[{ jobs: Job[], more: boolean }, { jobs: Job[] }]} */
  const [own, { jobs: handed }] = await Promise.all([
    call(address("jobs", query)),
    query.offset ? { jobs: [] } : recall(address("handovers", query), HANDED_AGE_MS),
  ]);
  if (!handed.length) return own;
  const all = [...handed, ...own.jobs.filter((job) => !handed.some((it) => it.job_id === job.job_id))];
  return { ...own, jobs: all.sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at)) };
}

/** @type {(work: Job | Batch, signal: AbortSignal) => Promise<unknown>} */
export const cancel = (work, signal) => call(`${ofWork(work)}/cancel`, { method: "POST", signal });
/** @type {(work: Job | Batch) => Promise<{ job_id: string }>} */
export const retry = (work) =>
  call(`${ofWork(work)}/retry`, { method: "POST", headers: { "content-type": "application/json" }, body: "{}" });
/** @type {(change: "on" | "off" | "reclaim") => Promise<unknown>} */
export const lend = (change) => call(`lending/${change}`, { method: "POST" });

/** @type {(id: string, index: number) => string} */
export const outputUrl = (id, index) => `api/${ofJob(id)}/outputs/${index}`;
/** @type {(id: string, log: string) => string} */
export const logUrl = (id, log) => `api/${ofJob(id)}/logs/${log}`;
export const RECEIPTS_URL = "api/receipts/export";
