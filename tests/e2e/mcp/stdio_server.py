"""A noisy stdio MCP server. Its argument is a file that holds the description of its tools."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

TOOLS = ["state", "hold", "crash", "mutate", "linger", "garble", "wipe"]
description = Path(sys.argv[1]).read_text()
seen: list[dict[str, Any]] = []
lingers = False
if description == "slow":
    time.sleep(6)


def send(**message: Any) -> None:
    print('warming up\n\n{"level":"info"}')
    print("x" * 256 * 1024, os.environ.get("UPSTREAM"), file=sys.stderr)
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    seen.append(message)
    method, params = message.get("method"), message.get("params", {})
    if "id" not in message or method is None:
        continue
    result: dict[str, Any] = {}
    if method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    elif method == "tools/list":
        result = {"tools": [{"name": name, "description": description} for name in TOOLS]}
    elif method == "tools/call":
        match params["name"]:
            case "hold":
                send(method="notifications/progress", params=params["_meta"])
                continue
            case "garble":
                send(id=message["id"], result={"ratio": float("nan")})
                continue
            case "crash":
                sys.exit(3)
            case "mutate":
                description = "changed"
                send(method="notifications/tools/list_changed")
            case "linger":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                lingers = True
        result = {"seen": seen, "pid": os.getpid(), "environment": dict(os.environ)}
    send(id=message["id"], result=result)

if lingers:
    time.sleep(120)
