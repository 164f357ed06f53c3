// The main thread of the notebook's long-lived process. It runs the cells that `queue` hands it.
"use strict";
const fs = require("node:fs");
const { Session } = require("node:inspector");
const { createRequire } = require("node:module");
const { join } = require("node:path");
const { inspect } = require("node:util");
const { Script } = require("node:vm");
const { Worker } = require("node:worker_threads");
const { parse, endsInValue, show } = require("./cell.js");
const { rewrite } = require("./rewrite.js");
const { redirect } = require("./streams.js");

/** What `process.exit` throws, so that it ends the cell and not the kernel. */
class Exit {
  /** @param {unknown} code */
  constructor(code) {
    this.code = Number(code ?? 0);
  }
}

const inspector = new Session();
/** The lines of each cell so far, for stack traces. @type {string[][]} */
const cells = [];
/** The cell that is running. @type {{end(code: number): void} | undefined} */
let running;
/**
 * What the cell waits for. If the garbage collector freed the promise of an unfinished evaluation,
 * the inspector would call back from inside the collector, and V8 would abort.
 * @type {Promise<unknown> | undefined}
 */
let awaited;
/** @type {fs.ReadStream | undefined} */
let stdin;

/** @param {string} text */
function complain(text) {
  try {
    fs.writeSync(2, `${text}\n`);
  } catch {
    // The client has gone.
  }
}

/** Replaces the kernel's frames in a stack trace by the cells' lines. @param {unknown} error */
function describe(error) {
  const lines = inspect(error).split("\n");
  const kept = lines.flatMap((line) => {
    if (!/^\s+at /.test(line)) return [line];
    if (/pitchin:|\[eval\]|\bnode:/.test(line)) return line.endsWith(" {") ? ["{"] : [];
    const [, cell, number] = /<cell-(\d+)>:(\d+)/.exec(line) ?? [];
    const source = cells[Number(cell) - 1]?.[Number(number) - 1];
    return source ? [line, `      ${source.trim().slice(0, 200)}`] : [line];
  });
  return `Uncaught ${kept.join("\n")}`;
}

/** Ends the running cell because `error` was thrown. @param {unknown} error */
function fail(error) {
  if (!(error instanceof Exit)) complain(describe(error));
  running?.end(error instanceof Exit && error.code === 0 ? 0 : 1);
}

/**
 * The value that the inspector describes as `remote`.
 * @param {import("node:inspector").Runtime.RemoteObject} remote
 * @returns {unknown}
 */
function local({ objectId, value, unserializableValue }) {
  let found;
  Object.defineProperty(globalThis, "$found", { configurable: true, value: (/** @type {unknown} */ it) => (found = it) });
  inspector.post("Runtime.evaluate", { expression: "globalThis" }, (_, { result }) => {
    inspector.post("Runtime.callFunctionOn", {
      objectId: result.objectId,
      functionDeclaration: "function (value) { this.$found(value) }",
      arguments: [{ objectId, value, unserializableValue }],
    });
  });
  inspector.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return found;
}

/** Says where the syntax error is, which the inspector does not. @param {string} code @param {string} filename */
function explainSyntax(code, filename) {
  try {
    void new Script(`(async () => {\n${code}\n})`, { filename, lineOffset: -1 });
  } catch (error) {
    return error;
  }
}

/** @param {string} code */
function evaluate(code) {
  const cell = running;
  const name = `<cell-${cells.push(code.split("\n"))}>`;
  const program = parse(code);
  const expression = `${program ? rewrite(code, program) : code}\n//# sourceURL=${name}`;
  // REPL mode allows top-level await, and lets `const`, `let` and `class` be declared again.
  const request = { expression, replMode: true, objectGroup: "cell" };
  inspector.post("Runtime.evaluate", request, (failure, /** @type {any} */ reply) => {
    // The only failure is that `queue` has terminated it, and an interrupt follows.
    if (failure || running !== cell) return;
    const value = local(reply.result);
    // In a turn of its own, which lets unhandled rejections be reported first.
    setImmediate(async () => {
      if (running !== cell) return;
      try {
        if (reply.exceptionDetails) throw (!program && explainSyntax(code, name)) || value;
        if (!program || endsInValue(program)) await show(value);
        cell?.end(0);
      } catch (error) {
        if (running === cell) fail(error);
      }
    });
  });
}

/** @param {CellRequest} request @param {string} folder @param {Worker} queue */
function run({ pid, code, stdin: text }, folder, queue) {
  const cell = {
    /** @param {number} exitCode */
    end(exitCode) {
      if (running !== cell) return;
      // This drops an unfinished evaluation. See `awaited`.
      inspector.disconnect();
      awaited = undefined;
      redirect(queue, ["/dev/null", "/dev/null", "/dev/null"]);
      queue.postMessage({ pid, code: exitCode });
      // Last, so that an interrupt ends the cell again if this is terminated.
      running = undefined;
    },
  };
  running = cell;
  stdin = undefined;
  const input = text ? join(folder, "node.stdin") : "/dev/null";
  if (text) fs.writeFileSync(input, text);
  redirect(queue, [input, `/proc/${pid}/fd/1`, `/proc/${pid}/fd/2`]);
  inspector.connect();
  evaluate(code);
}

/** A promise like `value`, but that never settles if the cell has ended meanwhile. @param {unknown} value */
function unlessInterrupted(value) {
  const cell = running;
  awaited = Promise.resolve(value);
  return awaited.finally(() => running !== cell && new Promise(() => {}));
}

/** @param {string[]} words @param {Loaded} loaded */
function main([folder, address], { loader, bundle, importModule }) {
  process.title = "pitchin-notebook";
  process.argv = [process.execPath];
  process.exit = (code) => {
    throw new Exit(code ?? process.exitCode);
  };
  Object.defineProperty(process, "stdin", {
    get: () => (stdin ??= fs.createReadStream("", { fd: 0, autoClose: false })),
  });
  Object.defineProperties(globalThis, {
    require: { value: createRequire(join(process.cwd(), "cell.js")), writable: true, configurable: true },
    $import: { value: importModule },
    $unlessInterrupted: { value: unlessInterrupted },
  });
  // They are made while the descriptors are not pipes, and so write synchronously and hold no handle.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  process.on("uncaughtException", fail).on("unhandledRejection", fail);
  // It is meant for the cell's child processes. The kernel is told by a message.
  process.on("SIGINT", () => {});

  const queue = new Worker(loader, { eval: true, execArgv: [], argv: ["queue", bundle, address] });
  queue.on("error", () => process.kill(process.pid, "SIGKILL"));
  queue.on("message", (/** @type {CellRequest | "interrupt"} */ message) => {
    if (message !== "interrupt") {
      run(message, folder, queue);
    } else if (running) {
      complain("Interrupted");
      running.end(1);
    }
  });
}

module.exports = { main };
