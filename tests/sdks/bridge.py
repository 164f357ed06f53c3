"""Drives the official Python SDK for the lab: a request on each line of stdin, its answer on stdout.

usage: bridge.py auto|legacy [URL TOKEN]
"""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def server(url=None, token=None):
    if url is None:
        return StdioServerParameters(command="pitchin", args=["mcp"], env=dict(os.environ))
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    return streamable_http_client(url, http_client=http)


async def answer(client, request):
    heard = []

    async def hear(progress, _total, message):
        heard.append({"progress": progress, "message": message})

    match request["method"]:
        case "tools/list":
            asking = client.list_tools()
        case "resources/list":
            asking = client.list_resources()
        case "resources/read":
            asking = client.read_resource(request["uri"])
        case _:
            callback = hear if request.get("progress") else None
            asking = client.call_tool(request["name"], request["arguments"], request["timeout"], callback)
    try:
        return {"heard": heard, **(await asking).model_dump(mode="json", by_alias=True, exclude_none=True)}
    except MCPError as error:
        return {"failure": str(error)}


async def main(mode, *place):
    async with Client(server(*place), mode=mode) as client:
        print(json.dumps({"revision": client.protocol_version, "instructions": client.instructions}), flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            print(json.dumps(await answer(client, json.loads(line))), flush=True)


anyio.run(main, *sys.argv[1:])
