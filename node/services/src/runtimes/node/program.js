// Runs one file as `node FILE` would, and shows the value of its last expression.
"use strict";
const fs = require("node:fs");
const { resolve } = require("node:path");
const { parse, endsInValue, show } = require("./cell.js");

/** @param {string[]} words */
function main([file, ...words]) {
  const code = fs.readFileSync(file, "utf8");
  const program = parse(code);
  if (program && endsInValue(program)) {
    // The file itself is changed, since Node reads it again if it turns out to be an ES module. The
    // insertion follows the statement before, so that an error shows the last line as it was written.
    const at = program.body.at(-2)?.end ?? program.body[0].start;
    const changed = `${code.slice(0, at)};$value = ${code.slice(at)}\n;$show($value);`;
    Object.defineProperties(globalThis, { $value: { writable: true }, $show: { value: show } });
    // It may be a hard link to a cached input.
    fs.unlinkSync(file);
    fs.writeFileSync(file, changed);
  }
  for (const name of ["module", "exports", "require", "__filename", "__dirname"]) {
    Reflect.deleteProperty(globalThis, name);
  }
  process.argv = [process.execPath, resolve(file), ...words];
  // From a stack of its own, so that an error shows none of these frames.
  process.nextTick(require("node:module").runMain, process.argv[1]);
}

module.exports = { main };
