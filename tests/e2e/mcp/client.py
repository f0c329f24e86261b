"""Uses each MCP server with the official client, and prints what happened.

Each argument is `TRANSPORT MODE URL KEY`.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


async def on_elicitation(*_: Any) -> types.ElicitResult:
    return types.ElicitResult(action="accept", content={"agreed": True})


async def on_sampling(*_: Any) -> types.CreateMessageResult:
    return types.CreateMessageResult(
        role="assistant", content=types.TextContent(text=""), model="m"
    )


async def attempt(work: Awaitable[Any], text: Callable[[Any], str]) -> str:
    try:
        return text(await work)
    except MCPError as error:
        return error.error.data["reason"]


async def use(transport: str, mode: str, url: str, key: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {key}"}
    if transport == "sse":
        streams = sse_client(url, headers)
    else:
        http = httpx2.AsyncClient(headers=headers, timeout=90)
        streams = streamable_http_client(url, http_client=http)
    progress: list[float] = []

    async def on_progress(done: float, *_: Any) -> None:
        progress.append(done)

    def said(result: types.CallToolResult) -> str:
        return result.content[0].text

    callbacks = {"elicitation_callback": on_elicitation, "sampling_callback": on_sampling}
    async with Client(streams, mode=mode, **callbacks) as client:
        add = client.call_tool("add", {"a": 1, "b": 2}, progress_callback=on_progress)
        return {
            "version": client.protocol_version,
            "instructions": client.instructions,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "wipe": await attempt(client.call_tool("wipe"), said),
            "add": await attempt(add, said),
            "ask": await attempt(client.call_tool("ask"), said),
            "sample": await attempt(client.call_tool("sample"), said),
            "prompts": [prompt.name for prompt in (await client.list_prompts()).prompts],
            "prompt": await attempt(
                client.get_prompt("greet", {"name": "Ada"}), lambda r: r.messages[0].content.text
            ),
            "resource": await attempt(
                client.read_resource("invoice://7"), lambda r: r.contents[0].text
            ),
            "progress": progress,
        }


print(json.dumps([asyncio.run(use(*case.split())) for case in sys.argv[1:]]))
