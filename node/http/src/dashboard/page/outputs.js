// A job's files. Only a picture is shown, and only as an `img`; every link saves its file.

import { outputUrl } from "./api.js";
import { h } from "./dom.js";
import * as show from "./format.js";
import { table } from "./parts.js";

/** @import { Content } from "./dom.js" */
/** @import { Output } from "./types.js" */
/** @typedef {Output & { url: string }} File */

const PREVIEW_BYTES = 16 << 20;

/** @type {(job: string, outputs: Output[], offset: number) => File[]} */
export const filesOf = (job, outputs, offset) =>
  outputs.map((output, index) => ({ ...output, url: outputUrl(job, offset + index) }));

/** @type {(file: File) => boolean} */
export const isPicture = ({ path, size }) => /\.(avif|bmp|gif|jpe?g|png|svg|webp)$/i.test(path) && size <= PREVIEW_BYTES;

/** @type {(pictures: File[]) => Content} */
export const gallery = (pictures) => pictures.length > 0 && h("div.gallery", {}, pictures.map(picture));

/** @type {(files: File[], canSave: boolean) => Content} */
export const fileTable = (files, canSave) =>
  files.length > 0 && table([["File", "main"], ["Size", "amount"]], files.map(({ path, size, url }) => ({
    key: url,
    cells: [
      h("div.line", {}, canSave ? h("a.mono", { href: url, download: "", title: path }, path) : h("span.mono", {}, path)),
      show.bytes(size),
    ],
  })));

/** @param {File} file */
function picture({ path, size, url }) {
  /** @type {(event: Event) => void} */
  const onerror = ({ target }) => target instanceof Element && target.setAttribute("hidden", "");
  /** @type {(event: Event) => void} */
  const onclick = ({ currentTarget: frame }) => {
    if (document.fullscreenElement) void document.exitFullscreen();
    else if (frame instanceof Element) void frame.requestFullscreen();
  };
  return h("figure.card", { key: url },
    h("button.frame", { title: "Enlarge", onclick }, h("img", { loading: "lazy", alt: path, onerror, src: url })),
    h("figcaption.line", {},
      h("a.mono", { href: url, download: "", title: path }, path), h("small", {}, show.bytes(size))));
}
