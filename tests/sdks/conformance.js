// Runs scenarios of the conformance suite, which cannot send a token, through a proxy that adds it.
//
// usage: conformance.js URL TOKEN REVISION SCENARIO...
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";

const [url, token, revision, ...scenarios] = process.argv.slice(2);
const proxy = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${token}`];
  const forward = request(url, { method: incoming.method, headers }, (answer) => {
    outgoing.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.pipe(outgoing);
  });
  forward.on("error", () => outgoing.destroy());
  outgoing.on("close", () => forward.destroy());
  incoming.pipe(forward);
});
await once(proxy.listen(0, "127.0.0.1"), "listening");

const suite = [`${import.meta.dirname}/node_modules/.bin/conformance`, "server", "--timeout", "180000"];
suite.push("--url", `http://127.0.0.1:${proxy.address().port}/mcp`, "--spec-version", revision);
for (const scenario of scenarios) {
  const [error, printed] = await new Promise((resolve) => {
    execFile(process.execPath, [...suite, "--scenario", scenario], (failure, out, err) => resolve([failure, out + err]));
  });
  // A few checks need what only the suite's own test server has: its tools, or prompts.
  const untestable = printed.match(
    /Error: (Not testable: server does not list the diagnostic tool|prompts\/list returned JSON-RPC error -32601)/g,
  )?.length;
  const failed = error && Number(printed.match(/^Passed.* (\d+) failed/m)?.[1]) !== untestable;
  console.log(failed ? printed : `${scenario}: ${printed.match(/^Passed.*/m)}`);
  if (failed) process.exitCode = 1;
}
proxy.closeAllConnections();
proxy.close();
