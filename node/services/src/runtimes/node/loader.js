// Lets the files beside this one require each other, and runs one of them.
//
//     node -e LOADER MODULE BUNDLE [ARGUMENT...]
//
// BUNDLE holds each module's name and source, with form feeds between.
{
  const { compileFunction } = require("node:vm");
  // A worker thread has the name of its script first.
  const [main, bundle, ...rest] = process.argv.slice(process.argv[1] === "[worker eval]" ? 2 : 1);
  const fields = bundle.split("\f");
  const requireBuiltin = require;
  /** @param {string} name */
  const source = (name) => fields[fields.indexOf(name) + 1];
  // It is made here because only a script that Node itself has compiled may call import().
  /** @param {string} specifier @param {ImportCallOptions} [options] */
  const importModule = (specifier, options) => import(specifier, options);

  /** @param {string} path @returns {any} */
  const load = (path) => {
    if (!path.startsWith("./")) return requireBuiltin(path);
    const name = path.slice("./".length, -".js".length);
    const module = { exports: {} };
    compileFunction(source(name), ["require", "module"], { filename: `pitchin:${name}` })(load, module);
    return module.exports;
  };

  // Child processes and workers would inherit the `-e`.
  process.execArgv = [];
  load(`./${main}.js`).main(rest, { loader: source("loader"), bundle, importModule });
}
