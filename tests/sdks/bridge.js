// Drives the official TypeScript SDK for the lab: a request on each line of stdin, its answer on
// stdout. `legacy` takes the SDK's version 1, which most clients ship.
//
// usage: bridge.js auto|legacy [URL TOKEN]
import { createInterface } from "node:readline";

const [mode, url, token] = process.argv.slice(2);
const isOld = mode === "legacy";
const modules = isOld
  ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
  : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const transport = url
  ? new sdk.StreamableHTTPClientTransport(new URL(url), { requestInit })
  : new sdk.StdioClientTransport({ command: "pitchin", args: ["mcp"], env: process.env });
let revision;
const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (version) => {
  revision = version;
  setProtocolVersion?.(version);
};
const client = new sdk.Client({ name: "lab", version: "1" }, isOld ? {} : { versionNegotiation: { mode } });

async function answer({ method, uri, name, arguments: given, timeout, progress }) {
  if (method === "tools/list") return client.listTools();
  if (method === "resources/list") return client.listResources();
  if (method === "resources/read") return client.readResource({ uri });
  const heard = [];
  const options = { timeout: timeout * 1000, onprogress: progress ? (news) => heard.push(news) : undefined };
  const call = { name, arguments: given };
  return { heard, ...(await (isOld ? client.callTool(call, undefined, options) : client.callTool(call, options))) };
}

await client.connect(transport);
revision = client.getNegotiatedProtocolVersion?.() ?? revision;
console.log(JSON.stringify({ revision, instructions: client.getInstructions() }));
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await answer(JSON.parse(line)).catch((error) => ({ failure: error.message }))));
}
await client.close();
