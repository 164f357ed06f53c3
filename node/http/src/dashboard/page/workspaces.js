// The workspaces of the own computers, and the disk that each uses.

import { h } from "./dom.js";
import * as show from "./format.js";
import { section, table } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Workspace } from "./types.js" */

/** @type {[string, string][]} */
const COLUMNS = [["Status", ""], ["Name", "main"], ["Where", "wide"], ["Disk", "amount"], ["Last used", "wide amount"]];

/** Nothing for somebody who has no workspace. @type {(workspaces: Workspace[]) => Content} */
export function workspaceSection(workspaces) {
  if (!workspaces.length) return null;
  const disk = workspaces.reduce((all, it) => all + it.disk_bytes, 0);
  return section("Workspaces", h("small", {}, `${show.bytes(disk)} on disk`), table(COLUMNS, workspaces.map((it) => ({
    key: it.workspace_id,
    cells: [
      h("span.pill", { class: it.status === "running" ? "running" : "quiet" }, show.capital(it.status)),
      [h("div.line", {}, h("span.mono", {}, it.name)), h("small", {}, [it.image, it.project].filter(Boolean).join(" · "))],
      it.ran_on,
      show.bytes(it.disk_bytes),
      it.commands > 0 ? `${show.counted(it.commands, "command")} running` : show.secondsAgo(it.unused_sec),
    ],
  }))));
}
