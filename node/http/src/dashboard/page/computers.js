// The computers: how each is reached, and how much of it jobs have reserved.

import { lendingButtons } from "./actions.js";
import * as api from "./api.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { memberJobSection } from "./here.js";
import { bar, empty, facts, icon, prose, section } from "./parts.js";

/** @import { Content, Tag } from "./dom.js" */
/** @import { Computer, Lending, Place } from "./types.js" */

/** @param {Place} place */
export async function computersView({ status }) {
  const own = status.computers.filter((it) => it.relation !== "community");
  const lenders = status.computers.filter((it) => it.relation === "community");
  const [lending, here] = await Promise.all([api.lending(), api.here()]);
  return [
    h("h1", {}, "Computers"),
    lendingCard(lending),
    memberJobSection(here),
    section("Yours", h("small", {}, "Bars show what jobs have reserved"), computerCards(own)),
    section("Lent by members", null, lenders.length
      ? computerCards(lenders)
      : empty("Nobody lends to you now", "Found a community with `pitchin community create NAME`, or join one.")),
    section("This node", null, h("div.card", {}, facts([
      ["Version", status.version],
      ["Peer id", h("span.mono", {}, status.peer_id)],
      ["Addresses", status.addresses.length ? h("span.mono", {}, status.addresses.join(", ")) : "None until it pairs"],
    ]))),
  ];
}

/** @param {Computer[]} computers */
export function computerCards(computers) {
  const isAlone = computers.length === 1 && computers[0].relation === "self";
  return h("div.computers", {}, computers.map(card),
    isAlone && empty("Add another computer", "Run `pitchin pair` here, and `pitchin join` there."));
}

/** Nothing for somebody who has no community to lend to. @type {(lending: Lending) => Content} */
export function lendingCard(lending) {
  const { enabled, paused, communities, cpus, memory_bytes, gpus, hours, jobs, lent_cpus } = lending;
  if (!enabled && !communities.length) return null;
  const now = jobs ? `Members have ${show.counted(jobs, "job")} on ${show.counted(lent_cpus, "core")}.` : "";
  const further = `${gpus ? `, with ${show.counted(gpus, "GPU")}` : ""}${hours ? `, during ${hours}` : ""}`;
  const most = `Up to ${show.counted(cpus, "core")} and ${show.bytes(memory_bytes)}${further}.`;
  const [tone, title, detail] =
    !enabled ? ["cancelled", "Lending is off", "This computer takes no member's job."]
    : !communities.length ? ["queued", "Lending is on", "You are in no community."]
    : cpus === 0 ? ["queued", "Lending is on", "`capacity.cpus` or `lend.cpus` is 0, so nothing is lent."]
    : paused ? ["queued", "Lending is on, and waits", `${show.capital(paused)}.`]
    : ["succeeded", `Lending to ${communities.join(", ")}`, most];
  return h("div.card.lending", {},
    h("span.badge", { class: tone }, icon("people")),
    h("div", {}, h("strong", {}, title), h("small", {}, prose(`${detail} ${now}`))),
    h("div.buttons", {}, lendingButtons(lending)));
}

/** @param {Computer} it */
function card(it) {
  const idle = !it.online ? "Its jobs wait, or go elsewhere." : it.cpus === 0 && "Submits jobs, and runs none.";
  return h("article.card.computer", { key: it.peer_id },
    h("header", {},
      h("span.badge", { class: it.online ? "succeeded" : "cancelled" },
        icon(it.relation === "community" ? "people" : "computer")),
      h("div", {}, h("h3", { title: it.name }, it.name), h("small", {}, route(it)))),
    idle ? h("p.idle", {}, idle) : [
      meter("Cores in use", it.cpus, it.free_cpus, show.number),
      meter("Memory", it.memory_bytes, it.free_memory_bytes, show.bytes),
      meter("Disk", it.disk_bytes, it.free_disk_bytes, show.bytes),
      it.gpus > 0 && meter("GPUs in use", it.gpus, it.free_gpus, show.number),
    ],
    it.problem && h("p.problem", {}, prose(it.problem)),
    h("footer", {}, [it.platform, ...it.sandboxes].filter(Boolean).join(" · ")));
}

/** @param {Computer} computer */
function route({ relation, online, link, round_trip_ms }) {
  if (relation === "self") return "This computer";
  if (!online) return "Offline";
  const way = link === "relayed" ? "Through a relay" : link === "direct" ? "Direct" : "Online, not linked";
  return round_trip_ms === null ? way : `${way} · ${show.duration(round_trip_ms)}`;
}

/** @type {(name: string, all: number, free: number, spell: (amount: number) => string) => Tag} */
function meter(name, all, free, spell) {
  const used = Math.max(all - free, 0);
  return h("div.meter", {},
    h("span", {}, name), h("span", {}, h("b", {}, spell(used)), ` of ${spell(all)}`), bar([["running", used]], all));
}
