"""Usage: jupyter.py ADDRESS TOKEN CODE

Starts a kernel on a Jupyter server, runs CODE in it over a WebSocket, and prints its value.
"""

import json
import sys
import urllib.request

import websocket

address, token, code = sys.argv[1:]
login = {"Authorization": f"token {token}"}
start = urllib.request.Request(f"http://{address}/api/kernels", b"{}", login)
kernel = json.load(urllib.request.urlopen(start))["id"]

channels = websocket.create_connection(f"ws://{address}/api/kernels/{kernel}/channels", header=login)
request = {
    "channel": "shell",
    "header": {"msg_id": "1", "msg_type": "execute_request", "session": "test", "version": "5.3"},
    "parent_header": {},
    "metadata": {},
    "content": {"code": code, "silent": False},
}
channels.send(json.dumps(request))
while True:
    message = json.loads(channels.recv())
    if message["msg_type"] == "error":
        sys.exit(str(message["content"]))
    if message["msg_type"] == "execute_result":
        print(message["content"]["data"]["text/plain"])
        break
