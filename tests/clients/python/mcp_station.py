"""An MCP server with one tool, on standard input and output."""

import json
import sys

TOOL = {
    "name": "platform",
    "inputSchema": {"type": "object", "properties": {"train": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}

for request in map(json.loads, sys.stdin):
    asked, result = request.get("params", {}), {}
    if request["method"] == "initialize":
        result = {"protocolVersion": asked["protocolVersion"], "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "station", "version": "1"}
    elif request["method"] == "tools/list":
        result = {"tools": [TOOL]}
    elif request["method"] == "tools/call":
        text = f"{asked['arguments']['train']} leaves from platform 7"
        result = {"content": [{"type": "text", "text": text}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
