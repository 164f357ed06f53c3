// Credits over time: what was earned above the axis, and what was paid below it.

import { h } from "./dom.js";
import * as show from "./format.js";

/** @import { Period } from "./types.js" */

const LABELS = 4;

/**
 * @param {Period[]} periods
 * @param {(start: Date) => string} spell
 */
export function chart(periods, spell) {
  const [up, down] = [Math.max(...periods.map((it) => it.earned)), Math.max(...periods.map((it) => it.paid))];
  const step = roundStep((up + down || 3) / 3);
  const [above, below] = [Math.max(Math.ceil(up / step), 1), Math.max(Math.ceil(down / step), 1)];
  const height = (/** @type {number} */ credits) => (100 * credits) / ((above + below) * step);
  const [axis, width] = [height(above * step), 100 / periods.length];
  const levels = Array.from({ length: above + below + 1 }, (_, index) => (above - index) * step);

  const grid = levels.map((level) => {
    const y = `${axis - height(level)}%`;
    return [
      h("line", { class: level === 0 && "axis", x1: 0, x2: "100%", y1: y, y2: y }),
      h("text", { x: -10, y, dy: 4, "text-anchor": "end" }, show.signed(level)),
    ];
  });
  const columns = periods.map(({ start, earned, paid }, index) => {
    const [x, label] = [index * width, spell(new Date(start))];
    /** @type {(tone: string, y: number, credits: number) => import("./dom.js").Content} */
    const column = (tone, y, credits) => credits > 0 &&
      h("rect", { class: tone, rx: 2, x: `${x + width * 0.15}%`, width: `${width * 0.7}%`, y: `${y}%`, height: `${height(credits)}%` });
    const isLabelled = (periods.length - 1 - index) % Math.ceil(periods.length / LABELS) === 0;
    return h("g", {},
      h("title", {}, `${label}: earned ${show.credits(earned)}, paid ${show.credits(paid)}`),
      h("rect.period", { x: `${x}%`, width: `${width}%`, height: "100%" }),
      column("succeeded", axis - height(earned), earned),
      column("preparing", axis, paid),
      isLabelled && h("text", { x: `${x + width / 2}%`, y: "100%", dy: 22, "text-anchor": "middle" }, label));
  });
  return h("div.chart", {}, h("svg", { role: "img", "aria-label": "Credits earned and paid over time" }, grid, columns));
}

/** The least of 1, 2 or 5 times a power of ten that reaches `least`, and can be spelt. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.max(Math.floor(Math.log10(least)), -3);
  return power * ([1, 2, 5].find((times) => times * power >= least) ?? 10);
}
