"""Uses each interface on an agent's card with the official client, and prints what happened.

The arguments are the agent's URL, two keys that are granted it, and one that is not.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable
from typing import Any

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message
from a2a.types import (
    AgentCard,
    AgentInterface,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    Role,
    SendMessageRequest,
)
from a2a.utils.errors import A2AError

url, key, other_key, stranger_key = sys.argv[1:]


def http(key: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=90)


async def send(client: Client) -> str:
    request = SendMessageRequest(message=new_text_message("hi", role=Role.ROLE_USER))
    return [event async for event in client.send_message(request)][0].task.id


async def error_of(work: Awaitable[Any]) -> str | None:
    try:
        await work
    except A2AError as error:
        return type(error).__name__
    return None


async def use(whole: AgentCard, interface: AgentInterface, streaming: bool) -> dict[str, Any]:
    card = AgentCard(capabilities=whole.capabilities, supported_interfaces=[interface])

    async def connect(key: str) -> Client:
        bindings = [interface.protocol_binding]
        config = ClientConfig(
            streaming, httpx_client=http(key), supported_protocol_bindings=bindings
        )
        return await create_client(card, config)

    client = await connect(key)
    task = GetTaskRequest(id=await send(client))
    return {
        "url": interface.url,
        "said": get_artifact_text((await client.get_task(task)).artifacts[0]),
        "other": await error_of((await connect(other_key)).get_task(task)),
        "stranger": await error_of(send(await connect(stranger_key))),
    }


async def main() -> None:
    card = await A2ACardResolver(http(key), url).get_agent_card()
    client = await create_client(card, ClientConfig(httpx_client=http(key)))
    extended = await client.get_extended_agent_card(GetExtendedAgentCardRequest())
    uses = [
        await use(card, interface, streaming)
        for interface in extended.supported_interfaces
        for streaming in [False, True]
    ]
    print(json.dumps({"cards": [card.description, extended.description], "uses": uses}))


asyncio.run(main())
