// Chooses the view by the address's fragment, and draws it again each second while it is seen.

import { changes, toast } from "./actions.js";
import * as api from "./api.js";
import { computersView } from "./computers.js";
import { creditsView } from "./credits.js";
import { draw, h } from "./dom.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { overview } from "./overview.js";
import { callout, empty, icon, prose } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Place, Status } from "./types.js" */

const REFRESH_MS = 1000;
/** After a slow refresh the page rests this many times as long, to leave the node to its jobs. */
const REST = 3;

/** @type {{ path: string, title: string, view: (place: Place) => Promise<Content> }[]} */
const PAGES = [
  { path: "", title: "Overview", view: overview },
  { path: "jobs", title: "Jobs", view: (place) => (place.id ? jobView(place) : jobsView(place)) },
  { path: "computers", title: "Computers", view: computersView },
  { path: "credits", title: "Credits", view: creditsView },
];

const [top, alerts, view, toasts] =
  ["top", "alerts", "view", "toast"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));
const root = document.documentElement;

/** Counts refreshes, so that one which has been overtaken draws nothing. */
let turn = 0;
let timer = 0;
let shown = "";

async function refresh() {
  clearTimeout(timer);
  const [mine, started] = [++turn, performance.now()];
  const [route, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [path, id = ""] = route.split("/");
  const page = PAGES.find((it) => it.path === path) ?? PAGES[0];
  try {
    const status = await api.status();
    const content = await page.view({ id, query: new URLSearchParams(search), status }).catch(refusal);
    if (mine !== turn) return;
    document.title = `${id || page.title} · ${status.name} · pitchin`;
    draw(top, bar(page.path, status));
    draw(alerts, status.problems.map((problem) => callout("queued", "Warning", h("p", {}, prose(problem)))));
    draw(view, h("div.stack", { key: route }, content));
    const place = `${route} ${new URLSearchParams(search).get("offset")}`;
    if (shown !== place) scrollTo(0, 0);
    shown = place;
    view.inert = false;
  } catch (error) {
    if (mine !== turn) return;
    const isExpected = error instanceof api.Refusal || error instanceof api.Silence;
    if (!isExpected) reportError(error);
    const why = isExpected ? error.message : String(error);
    draw(alerts, callout("failed", "This page is out of date, and keeps trying", h("p", {}, prose(why))));
    view.inert = true;
  }
  timer = setTimeout(() => document.hidden || refresh(), Math.max(REFRESH_MS, REST * (performance.now() - started)));
}

/** @param {unknown} error */
function refusal(error) {
  if (error instanceof api.Refusal) return empty("That cannot be shown", error.message);
  throw error;
}

/** @type {(current: string, status: Status) => Content} */
function bar(current, { name }) {
  return [
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "pitchin"),
    h("nav", { "aria-label": "Views" }, PAGES.map(({ path, title }) =>
      h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, title))),
    h("span.node", {}, name),
    h("button.theme", { "aria-label": "Switch between light and dark", onclick: switchTheme }, icon("theme")),
  ];
}

/** Switching back to the system's own theme follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "" : other;
  localStorage.setItem("theme", root.dataset.theme);
}

addEventListener("hashchange", () => {
  api.forget();
  void refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
changes.addEventListener("change", () => {
  draw(toasts, toast());
  void refresh();
});
void refresh();
// Last, since a browser that forbids storage throws here.
root.dataset.theme = localStorage.getItem("theme") ?? "";
