// The buttons that change something, and what they say afterwards.

import * as api from "./api.js";
import { h } from "./dom.js";
import { hasEnded, prose } from "./parts.js";

/** @import { Content, Tag } from "./dom.js" */
/** @import { Batch, Job, Lending } from "./types.js" */

/** A cancel is answered only once the job's computer has, and a browser has few connections. */
const CANCEL_WAIT_MS = 10_000;
const TOAST_MS = 6000;

/** Tells of each change to a button or the toast. */
export const changes = new EventTarget();

/** The buttons whose call is under way. @type {Set<string>} */
const pressed = new Set();
/** @type {{ text: string, failed: boolean } | null} */
let news = null;
let fading = 0;

const changed = () => changes.dispatchEvent(new Event("change"));

/** @param {typeof news} latest */
function tell(latest) {
  news = latest;
  clearTimeout(fading);
  if (latest && !latest.failed) fading = setTimeout(() => tell(null), TOAST_MS);
  changed();
}

/** How the last action went. A failure stays until it is closed. @type {() => Content} */
export const toast = () =>
  news && h("div.toast", { class: news.failed && "failed" },
    h("span", {}, prose(news.text)),
    h("button", { "aria-label": "Close", onclick: () => tell(null) }, "×"));

/**
 * @param {string} label
 * @param {string} subject What it acts on.
 * @param {"primary" | "danger" | ""} tone
 * @param {() => Promise<string>} act Gives what to say once it is done.
 * @returns {Tag}
 */
function button(label, subject, tone, act) {
  const key = `${label} ${subject}`;
  const onclick = async () => {
    if (pressed.has(key)) return;
    pressed.add(key);
    tell(null);
    const outcome = await act().then(
      (text) => ({ text, failed: false }),
      (error) => ({ text: error.message, failed: true }),
    );
    pressed.delete(key);
    api.forget();
    tell(outcome);
  };
  return h("button.button", { key, class: tone, disabled: pressed.has(key), onclick }, label);
}

/** @param {Job | Batch} work */
async function cancel(work) {
  const id = work.job_id;
  const patience = AbortSignal.timeout(CANCEL_WAIT_MS);
  try {
    await api.cancel(work, patience);
    return `${id} has ended.`;
  } catch (error) {
    if (!patience.aborted) throw error;
    return `${id} was told to stop. Cancel it again to stop waiting for its computer.`;
  }
}

/** @param {Job | Batch} work */
async function retry(work) {
  const id = work.job_id;
  const { job_id: next } = await api.retry(work);
  location.hash = `#/jobs/${next}`;
  return next === id ? "Running again what did not succeed." : `Running ${id} again, as ${next}.`;
}

/** Cancel or Retry, whichever the job or the batch can take. @type {(job: Job | Batch) => Content} */
export function jobButton(job) {
  const { job_id: id, status, totals } = job;
  if (!hasEnded(status)) return button("Cancel", id, "danger", () => cancel(job));
  const canRetry = totals
    ? totals.failed + totals.cancelled + totals.not_started > 0
    : status !== "succeeded" && !("batch_id" in job && job.batch_id);
  return canRetry && button("Retry", id, "primary", () => retry(job));
}

/** @type {(lending: Lending) => Content} */
export function lendingButtons({ enabled, jobs }) {
  /** @type {(change: "on" | "off" | "reclaim", said: string) => () => Promise<string>} */
  const lend = (change, said) => () => api.lend(change).then(() => said);
  if (enabled) return button("Pause lending", "", "", lend("off", "Lending is off. Jobs that run may finish."));
  return [
    jobs > 0 && button("Stop members' jobs", "", "danger", lend("reclaim", "They were stopped, and are not paid for.")),
    button("Start lending", "", "primary", lend("on", "Lending is on.")),
  ];
}
