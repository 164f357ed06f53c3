// The members' jobs that run on this computer, and what each has earned.

import { h } from "./dom.js";
import * as show from "./format.js";
import { pill, section, table, when } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { JobHere } from "./types.js" */

/** @type {[string, string][]} */
const COLUMNS = [["Status", ""], ["For", "main"], ["Size", "wide"], ["Started", "wide amount"], ["Earned", "amount"]];

/** Nothing while no member's job runs here. @type {(jobs: JobHere[]) => Content} */
export function memberJobSection(jobs) {
  const rows = jobs.flatMap((job) => (job.earnings ? [row(job, job.earnings.so_far)] : []));
  if (!rows.length) return null;
  return section("Members' jobs here", h("small", {}, "Each is paid once its result is delivered"), table(COLUMNS, rows));
}

/**
 * @param {JobHere} job
 * @param {number} earned
 */
function row({ job_id, status, submitter, image, cpus, memory_bytes, gpus, started_at }, earned) {
  const size = [show.counted(cpus, "core"), show.bytes(memory_bytes), gpus > 0 && show.counted(gpus, "GPU")];
  return {
    key: `${submitter.name} ${job_id} ${started_at}`,
    cells: [
      pill(status),
      [h("div.line", {}, h("span", {}, submitter.name)), h("small", {}, `${job_id} · ${image}`)],
      size.filter(Boolean).join(", "),
      when(started_at),
      show.credits(earned),
    ],
  };
}
