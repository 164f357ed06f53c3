// Rewrites what V8's REPL mode cannot run or interrupt. Every line keeps its number.
"use strict";

/** @typedef {{start: number, end: number, text: string}} Edit */

/**
 * Imports become calls of `$import`, and each top-level await goes through `$unlessInterrupted`.
 * @param {string} code
 * @param {Syntax} program
 */
function rewrite(code, program) {
  /** @type {Edit[]} */
  const edits = [];
  collect(program, true, edits);
  let [rewritten, done] = ["", 0];
  for (const { start, end, text } of edits.sort((a, b) => a.start - b.start)) {
    rewritten += code.slice(done, start) + text + code.slice(start, end).replace(/[^\n]/g, "");
    done = end;
  }
  return rewritten + code.slice(done);
}

/** @param {Syntax} node @param {boolean} isTopLevel @param {Edit[]} edits */
function collect(node, isTopLevel, edits) {
  const { type, start, end } = node;
  if (type === "ImportDeclaration") {
    edits.push({ start, end, text: declareImports(node) });
    return;
  }
  if (type === "ImportExpression") edits.push({ start, end: start, text: "$" });
  if (type === "ExportNamedDeclaration" && node.declaration) {
    edits.push({ start, end: node.declaration.start, text: "" });
  }
  const isGuarded = type === "AwaitExpression" && isTopLevel;
  if (isGuarded) edits.push({ start, end: start + "await".length, text: "await $unlessInterrupted(" });
  for (const child of Object.values(node).flat()) {
    if (child?.type) collect(child, isTopLevel && !type.includes("Function"), edits);
  }
  if (isGuarded) edits.push({ start: end, end, text: ")" });
}

/** @param {Syntax} declaration */
function declareImports({ source, specifiers, attributes = [] }) {
  /** @param {Syntax} key */
  const quote = (key) => JSON.stringify(key.name ?? key.value);
  const stated = attributes.map((/** @type {Syntax} */ { key, value }) => `${quote(key)}: ${value.raw}`);
  const imported = `await $import(${source.raw}, { with: { ${stated.join(", ")} } })`;
  const bindings = specifiers.map((/** @type {Syntax} */ { type, local, imported: name }) => {
    if (type === "ImportNamespaceSpecifier") return `const ${local.name} = ${imported};`;
    return `const { ${name ? quote(name) : "default"}: ${local.name} } = ${imported};`;
  });
  return `;${bindings.join(" ") || `${imported};`}`;
}

module.exports = { rewrite };
