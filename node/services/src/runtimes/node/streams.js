// Points the kernel's standard streams at other files.
//
// Node has no dup2, but a file that is opened gets the lowest free descriptor. The queue's thread is
// parked meanwhile, so that a connection which it accepts cannot take that descriptor.
"use strict";
const fs = require("node:fs");

const [ASKED, PARKED, RELEASED] = [0, 1, 2];
/** The main thread may be terminated before it releases the other. */
const LONGEST_PARKING_MS = 1000;

/**
 * @param {import("node:worker_threads").Worker} queue
 * @param {string[]} paths The new stdin, stdout and stderr.
 */
function redirect(queue, paths) {
  const state = new Int32Array(new SharedArrayBuffer(4));
  queue.postMessage(state);
  Atomics.wait(state, 0, ASKED);
  try {
    paths.forEach(reopen);
  } finally {
    Atomics.store(state, 0, RELEASED);
    Atomics.notify(state, 0);
  }
}

/** The queue's answer to the message from `redirect`. @param {Int32Array} state */
function park(state) {
  Atomics.store(state, 0, PARKED);
  Atomics.notify(state, 0);
  Atomics.wait(state, 0, PARKED, LONGEST_PARKING_MS);
}

/** @param {string} path @param {number} descriptor */
function reopen(path, descriptor) {
  try {
    fs.closeSync(descriptor);
  } catch {
    // A cell has closed it.
  }
  try {
    fs.openSync(path, descriptor === 0 ? "r" : "a");
  } catch (error) {
    fs.openSync("/dev/null", "r+");
    throw error;
  }
}

module.exports = { redirect, park };
