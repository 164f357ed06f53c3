// Values in words, as the command line writes them.

/** @type {(value: number, digits?: number) => string} */
export const number = (value, digits = 2) =>
  value.toLocaleString("en", { maximumFractionDigits: digits, signDisplay: "negative" }).replace("-", "−");

/** @type {(value: number) => string} */
export const credits = (value) => number(value, Math.abs(value) < 10 ? 3 : 1);

/** @type {(value: number) => string} */
export const signed = (value) => (value > 0 ? "+" : "") + credits(value);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(word: string) => string} */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1).replaceAll("_", " ");

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  const scaled = size / 1024 ** power;
  return `${number(scaled, scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (ms < 1000) return `${number(ms, ms < 10 ? 1 : 0)} ms`;
  if (seconds < 60) return `${number(ms / 1000, seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** @type {(moment: string) => string} */
export const ago = (moment) => secondsAgo((Date.now() - Date.parse(moment)) / 1000);

/** @param {number} seconds */
export function secondsAgo(seconds) {
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h ago`;
  return `${Math.floor(seconds / 86_400)} days ago`;
}

/** @type {(moment: string) => string} */
export const localTime = (moment) =>
  new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Words as they would be typed to a shell. @type {(words: string[]) => string} */
export const command = (words) =>
  words.map((it) => (/^[\p{L}\p{N}_./:=,+@%{}-]+$/u.test(it) ? it : `'${it.replaceAll("'", "'\\''")}'`)).join(" ");

/** A log without its colours, and with only the last of each line that was drawn over. @param {string} log */
export function plain(log) {
  // oxlint-disable-next-line no-control-regex
  const lines = log.replace(/\x1b\[[0-?]{0,64}[@-~]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}
