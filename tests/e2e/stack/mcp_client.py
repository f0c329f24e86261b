"""The official MCP client, given only a URL and a key."""

import asyncio
import os

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def main() -> None:
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {os.environ['KEY']}"}, timeout=90)
    async with http, Client(streamable_http_client(os.environ["URL"], http_client=http)) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read"]

        try:
            await client.call_tool("wipe", {})
        except MCPError as error:
            assert "erp.wipe" in str(error)
        else:
            raise AssertionError("a tool that was not granted passed")

        # The refusal left the session open.
        result = await client.call_tool("read", {"id": "42"})
        assert result.content[0].text == 'read({"id":"42"})'


asyncio.run(main())
