"""An agent written with the OpenAI Agents SDK, which knows nothing of Remit.

`describe` prints its manifest, and `run` runs it.
"""

import asyncio
import json
import os
import sys

import openai
from agents import Agent, Runner, WebSearchTool, function_tool
from common import DRIFTED, KEY, NOT_GRANTED, URL, raises

os.environ |= {
    "OPENAI_BASE_URL": f"{URL}/v1",
    "OPENAI_API_KEY": KEY,
    # Traces would go to OpenAI itself.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


@function_tool
def lookup(invoice: str) -> str:
    """Finds an invoice."""
    return f"{invoice} is paid"


@function_tool
def wipe() -> str:
    """Deletes every invoice."""
    return "gone"


agent = Agent(name="billing", model="m1", instructions="Be brief.", tools=[lookup])
question = '{"invoice": "42"}'


async def run() -> None:
    assert (await Runner.run(agent, question)).final_output == "echo: 42 is paid"

    streamed = Runner.run_streamed(agent, question)
    assert "run_item_stream_event" in [event.type async for event in streamed.stream_events()]
    assert streamed.final_output == "echo: 42 is paid"

    with raises(openai.ConflictError, DRIFTED):
        await Runner.run(agent.clone(tools=[lookup, wipe]), question)
    with raises(openai.PermissionDeniedError, NOT_GRANTED):
        await Runner.run(agent.clone(tools=[WebSearchTool()]), question)


if sys.argv[1] == "describe":
    function = {
        "name": lookup.name,
        "description": lookup.description,
        "parameters": lookup.params_json_schema,
    }
    print(json.dumps({"models": ["m1"], "instructions": "Be brief.", "functions": [function]}))
else:
    asyncio.run(run())
