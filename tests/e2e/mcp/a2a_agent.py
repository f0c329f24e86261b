"""An A2A agent on the official SDK, with one interface for each binding and version."""

import sys

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette


class Echo(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.add_artifact([new_text_part(f"echo: {context.get_user_input()}")])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError


port = int(sys.argv[1])


def card(description: str) -> AgentCard:
    return AgentCard(
        name="echo",
        description=description,
        version="1",
        capabilities=AgentCapabilities(streaming=True, extended_agent_card=True),
        supported_interfaces=[
            AgentInterface(
                url=f"http://127.0.0.1:{port}/{path}",
                protocol_binding=binding,
                protocol_version=version,
            )
            for version in ["1.0", "0.3"]
            for path, binding in [("rpc", "JSONRPC"), ("rest", "HTTP+JSON")]
        ],
    )


public = card("public")
handler = DefaultRequestHandler(
    Echo(), InMemoryTaskStore(), public, extended_agent_card=card("extended")
)
routes = [
    *create_agent_card_routes(public),
    *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
    *create_rest_routes(handler, enable_v0_3_compat=True, path_prefix="/rest"),
]
uvicorn.run(Starlette(routes=routes), port=port, log_level="warning")
