// Calls the node. Paths are relative, so each carries the key in the page's own address.

/** @import { Batch, Credits, Job, Lending, Output, Period, Receipt, Status } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null>} Query */

/** Sums over receipts read them all, so the page asks for those less often. */
const CREDITS_AGE_MS = 10_000;
/** And the list of hand-overs asks every own computer. */
const HANDED_AGE_MS = 5000;

/** The node answered, and did not carry the call out. */
export class Refusal extends Error {}

/** The node did not answer. */
export class Silence extends Error {}

/** @type {Map<string, { until: number, answer: Promise<any> }>} */
const remembered = new Map();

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
  throw new Refusal(hint ? `${message}; ${hint}` : message);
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

/** @type {() => Promise<Status>} */
export const status = () => call("status");
/** @type {() => Promise<Lending>} */
export const lending = () => call("lending");
/** @type {(id: string, query: Query) => Promise<Job | Batch>} */
export const job = (id, query) => call(address(ofJob(id), query));
/** Of a job that has ended. @type {(id: string, query: Query) => Promise<Output[]>} */
export const outputs = (id, query) => recall(address(`${ofJob(id)}/outputs`, query), Infinity);
/** @type {() => Promise<Credits>} */
export const credits = () => recall("credits", CREDITS_AGE_MS);
/** @type {(limit: number) => Promise<{ receipts: Receipt[], more: boolean }>} */
export const receipts = (limit) => recall(address("receipts", { limit }), CREDITS_AGE_MS);
/** @type {(starts: Date[]) => Promise<Period[]>} */
export const history = (starts) =>
  recall(address("credits/history", { starts: starts.map((it) => it.toISOString()).join() }), CREDITS_AGE_MS);

/**
 * A page of this computer's jobs. The first also has those that were handed over with `--via`.
 * @param {Query} query
 * @returns {Promise<{ jobs: Job[], more: boolean }>}
 */
export async function jobs(query) {
  /** @type {[{ jobs: Job[], more: boolean }, Job[]]} */
  const [own, handed] =
    await Promise.all([call(address("jobs", query)), query.offset ? [] : recall(address("handed", query), HANDED_AGE_MS)]);
  if (!handed.length) return own;
  const all = [...handed, ...own.jobs.filter((job) => !handed.some((it) => it.job_id === job.job_id))];
  return { ...own, jobs: all.sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at)) };
}

/** @type {(id: string, signal: AbortSignal) => Promise<unknown>} */
export const cancel = (id, signal) => call(`${ofJob(id)}/cancel`, { method: "POST", signal });
/** @type {(id: string) => Promise<{ job_id: string }>} */
export const retry = (id) => call(`${ofJob(id)}/retry`, { method: "POST" });
/** @type {(change: "on" | "off" | "reclaim") => Promise<unknown>} */
export const lend = (change) => call(`lending/${change}`, { method: "POST" });

/** @type {(id: string, index: number) => string} */
export const outputUrl = (id, index) => `api/${ofJob(id)}/outputs/${index}`;
/** @type {(id: string, log: string) => string} */
export const logUrl = (id, log) => `api/${ofJob(id)}/logs/${log}`;
export const RECEIPTS_URL = "api/receipts/export";
