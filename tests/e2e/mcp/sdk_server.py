"""An MCP server on the official SDK: `sdk_server.py stdio`, or a transport and a port."""

import sys
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp_types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("erp", instructions="Invoices are in euros.")


class Consent(BaseModel):
    agreed: bool


def consent() -> Elicit[Consent]:
    return Elicit("Go on?", Consent)


def opinion() -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(text="Well?"))], max_tokens=9)


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


@server.tool()
def ask(answer: Annotated[Consent, Resolve(consent)]) -> str:
    return f"agreed: {answer.agreed}"


@server.tool()
def sample(answer: Annotated[CreateMessageResult, Resolve(opinion)]) -> str:
    return f"model: {answer.model}"


@server.tool()
def wipe() -> str:
    return "wiped"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"


@server.resource("invoice://{number}")
def invoice(number: str) -> str:
    return f"Invoice {number}"


if sys.argv[1] == "stdio":
    server.run()
else:
    server.run(sys.argv[1], port=int(sys.argv[2]))
