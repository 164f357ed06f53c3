// Finds and shows a cell's last expression, for a single cell and a kernel alike.
"use strict";
const { EventEmitter } = require("node:events");
const { compileFunction } = require("node:vm");

/** @type {{parse(code: string, options: object): Syntax} | undefined} */
let acorn;

/**
 * Parses with the copy of Acorn that Node carries for its REPL. Code that cannot be parsed is run as
 * it is, so that V8 reports the error.
 * @param {string} code
 * @returns {Syntax | undefined}
 */
function parse(code) {
  try {
    if (!acorn) {
      const source = Reflect.get(process, "binding")("natives")["internal/deps/acorn/acorn/dist/acorn"];
      const exports = {};
      compileFunction(source, ["exports", "module"])(exports, {});
      acorn = /** @type {NonNullable<typeof acorn>} */ (exports);
    }
    return acorn.parse(code, {
      ecmaVersion: "latest",
      allowAwaitOutsideFunction: true,
      allowImportExportEverywhere: true,
      allowReturnOutsideFunction: true,
    });
  } catch {
    return undefined;
  }
}

/**
 * Whether the last statement has a value to show. That of an assignment or of `write` is only noise.
 * @param {Syntax} program
 */
function endsInValue(program) {
  const last = program.body.at(-1);
  if (last?.type !== "ExpressionStatement") return false;
  const { type, callee } = last.expression;
  return type !== "AssignmentExpression" && callee?.property?.name !== "write";
}

/**
 * Prints `value`, or what it resolves to. Timers and emitters come from calls made for their effect.
 * @param {unknown} value
 */
async function show(value) {
  const settled = value instanceof Promise ? await value : value;
  if (settled === undefined || settled instanceof EventEmitter) return;
  if (["Timeout", "Immediate"].includes(settled?.constructor?.name)) return;
  console.log(require("node:util").inspect(settled, { depth: 4 }));
}

module.exports = { parse, endsInValue, show };
