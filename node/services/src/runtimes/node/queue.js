// The kernel's second thread. It gives clients their turns, and can interrupt a busy main thread.
//
// A client sends a request, and closes its side to have the cell interrupted. It gets "s" when its
// cell starts, and then the exit code, or "k" if the kernel has to be killed.
"use strict";
const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createServer } = require("node:net");
const { parentPort } = require("node:worker_threads");
const { park } = require("./streams.js");

/** How long the main thread may take to answer an interrupt before its JavaScript is terminated. */
const BUSY_MS = 250;
/** Less than a command's grace period, after which the client itself is killed. */
const PATIENCE_MS = 5000;

/** @typedef {{client: import("node:net").Socket, request: CellRequest, timers: NodeJS.Timeout[]}} Turn */

/** The first is running. @type {Turn[]} */
const turns = [];

function startNext() {
  const [turn] = turns;
  // A client that has not read this byte takes it that its cell did not run, and tries again.
  turn?.client.write("s");
  if (turn) parentPort?.postMessage(turn.request);
}

/** Settles once no termination is under way, which would otherwise hit the next cell. */
let terminated = Promise.resolve();

/** @param {{pid: number, code: number}} ended */
async function finish({ pid, code }) {
  await terminated;
  if (turns[0]?.request.pid !== pid) return;
  const turn = turns.shift();
  turn?.timers.forEach(clearTimeout);
  turn?.client.end(String(code));
  startNext();
}

function terminateJavaScript() {
  const session = new Session();
  session.connectToMainThread();
  terminated = new Promise((resolve) => {
    session.post("Runtime.terminateExecution", () => {
      session.disconnect();
      // The termination may have hit the handler of the first message.
      parentPort?.postMessage("interrupt");
      resolve();
    });
  });
}

/** @param {Turn} turn */
function interrupt(turn) {
  if (turn.timers.length > 0 || !turns.includes(turn)) return;
  if (turn !== turns[0]) {
    turns.splice(turns.indexOf(turn), 1);
    turn.client.end();
    return;
  }
  parentPort?.postMessage("interrupt");
  process.kill(-process.pid, "SIGINT");
  const kill = () => turn.client.write("k", () => process.kill(-process.pid, "SIGKILL"));
  turn.timers.push(setTimeout(terminateJavaScript, BUSY_MS), setTimeout(kill, PATIENCE_MS));
}

/** @param {import("node:net").Socket} client */
function accept(client) {
  let received = "";
  /** @type {Turn | undefined} */
  let turn;
  const stop = () => (turn ? interrupt(turn) : client.end());
  client.setEncoding("utf8").on("end", stop).on("error", stop);
  client.on("data", (/** @type {string} */ text) => {
    received += text;
    if (!text.endsWith("\n")) return;
    turn = { client, request: JSON.parse(received), timers: [] };
    if (turns.push(turn) === 1) startNext();
  });
}

/** @param {string[]} words */
function main([address]) {
  parentPort?.on("message", (message) => (message instanceof Int32Array ? park(message) : finish(message)));
  const draft = `${address}.${process.pid}`;
  fs.rmSync(draft, { force: true });
  createServer({ allowHalfOpen: true }, accept).listen(draft, () => {
    // The address appears only once it listens, and for only one of several kernels that race.
    try {
      fs.linkSync(draft, address);
    } finally {
      fs.unlinkSync(draft);
    }
  });
}

module.exports = { main };
