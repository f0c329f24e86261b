"""Opens each kind of stream with one client, suspends the agent, and expects each to raise."""

import os
import sys
from collections.abc import Iterable

import httpx
from common import KEY, URL, raises

protocol, status_url = sys.argv[1:]
chat = {"model": "m1", "messages": [], "stream": True}
ask = {"model": "m1", "input": "hi", "stream": True}
streams = []


def begin(stream: Iterable[object], error: type[Exception], text: str = "A drill") -> None:
    events = iter(stream)
    next(events)
    streams.append((events, error, text))


# Each client is imported only where it is used, since that takes seconds.
match protocol:
    case "openai":
        import openai

        client = openai.OpenAI(base_url=f"{URL}/v1", api_key=KEY)
        begin(client.chat.completions.create(**chat), openai.APIError)
        begin(client.responses.create(**ask), openai.APIError)
    case "anthropic":
        import anthropic

        client = anthropic.Anthropic(base_url=URL, api_key=KEY)
        begin(client.messages.create(**chat, max_tokens=9), anthropic.APIStatusError)
    case "gemini":
        from google.genai import Client, errors

        client = Client(api_key=KEY, http_options={"base_url": URL})
        begin(client.models.generate_content_stream(model="m1", contents="hi"), errors.APIError)
        # No event makes this API raise, so its connection is broken instead.
        begin(client.interactions.create(**ask), Exception, "closed connection")
    case "bedrock":
        import boto3
        from botocore.exceptions import EventStreamError

        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        session = boto3.Session(KEY, "unused", region_name="us-east-1")
        client = session.client("bedrock-runtime", endpoint_url=URL)
        begin(client.converse_stream(modelId="m1")["stream"], EventStreamError)
    case "ollama":
        import ollama

        os.environ["OLLAMA_API_KEY"] = KEY
        begin(ollama.Client(URL).chat(**chat), ollama.ResponseError)

httpx.post(
    status_url,
    json={"status": "suspended", "reason": "A drill"},
    headers={"authorization": f"Bearer {os.environ['OPERATOR']}"},
    timeout=90,
).raise_for_status()

assert streams
for events, error, text in streams:
    with raises(error, text):
        list(events)
