// Has the kernel run the cell that is on standard input, and starts the kernel if there is none.
//
// Each kernel listens at an address with the next number. So no client has to remove a dead kernel's
// socket, which could by then be that of a live one.
"use strict";
const fs = require("node:fs");
const { connect } = require("node:net");
const { join } = require("node:path");

const LOOK_MS = 5;

/** @param {string} text */
function say(text) {
  fs.writeSync(2, `pitchin: ${text}\n`);
}

/** @param {string} text @returns {never} */
function giveUp(text) {
  say(text);
  process.exit(1);
}

const stopBeforeStart = () => giveUp("the cell was stopped before it started");
/** What a signal does. @type {() => void} */
let stop = stopBeforeStart;

/** @returns {CellRequest} */
function readRequest() {
  const input = fs.readFileSync(0);
  const start = input.indexOf("\n") + 1;
  const end = start + Number(input.toString("utf8", 0, start));
  return { pid: process.pid, code: input.toString("utf8", start, end), stdin: input.toString("utf8", end) };
}

/**
 * Returns all that the kernel at `address` answers, which is nothing if it did not start the cell.
 * @param {string} address @param {CellRequest} request
 * @returns {Promise<string>}
 */
function ask(address, request) {
  return new Promise((resolve) => {
    let answer = "";
    let isStopped = false;
    const link = connect(address);
    stop = () => {
      isStopped = true;
      link.end();
    };
    link.write(`${JSON.stringify(request)}\n`);
    link.on("data", (bytes) => (answer += bytes)).on("error", () => {});
    link.on("close", () => {
      stop = stopBeforeStart;
      if (isStopped && !answer) stop();
      resolve(answer);
    });
  });
}

/** @param {string} folder @param {string} address @param {Loaded} loaded */
async function startKernel(folder, address, { loader, bundle }) {
  // That check would abort the kernel when a callback is terminated.
  const words = ["--no-force-async-hooks-checks", "-e", loader, "kernel", bundle, folder, address];
  // In a session of its own, the signals for this command do not reach it.
  const kernel = require("node:child_process").spawn(process.execPath, words, { detached: true, stdio: "ignore" });
  for (;;) {
    const hasEnded = (kernel.exitCode ?? kernel.signalCode) !== null;
    if (fs.existsSync(address)) return;
    if (hasEnded) throw new Error("its kernel did not start");
    await new Promise((resolve) => setTimeout(resolve, LOOK_MS));
  }
}

/** @param {Loaded} loaded */
async function run(loaded) {
  const request = readRequest();
  const folder = join(process.env.TMPDIR || "/tmp", `.pitchin-notebook-${process.getuid?.()}`);
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  /** @param {number} number */
  const address = (number) => join(folder, `node-${number}.socket`);
  let latest = 0;
  while (fs.existsSync(address(latest + 1))) latest++;

  let answer = latest > 0 ? await ask(address(latest), request) : "";
  if (!answer) {
    if (latest > 0) say("the earlier Node kernel has ended, so this cell starts afresh, without its variables");
    await startKernel(folder, address(latest + 1), loaded);
    answer = await ask(address(latest + 1), request);
  }
  if (answer === "s0" || answer === "s1") process.exit(Number(answer[1]));
  giveUp(
    answer.includes("k")
      ? "the cell ignored the interrupt, so its Node kernel was killed and the variables are gone"
      : "the Node kernel exited, crashed or ran out of memory in this cell, so the variables are gone",
  );
}

/** @param {string[]} _ @param {Loaded} loaded */
function main(_, loaded) {
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, () => stop());
  run(loaded).catch((error) => giveUp(`the Node notebook cannot run here: ${error.message}`));
}

module.exports = { main };
