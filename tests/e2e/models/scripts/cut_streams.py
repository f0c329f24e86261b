"""Opens a stream with each client, suspends the agent, and expects each client to raise."""

import os
import sys

import anthropic
import boto3
import httpx
import ollama
import openai
from botocore.exceptions import EventStreamError
from common import KEY, raises
from google import genai
from google.genai import errors

sidecar, status_url, operator = sys.argv[1:]
os.environ |= {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OLLAMA_API_KEY": KEY,
}
gpt = openai.OpenAI(base_url=f"{sidecar}/openai/v1", api_key=KEY)
claude = anthropic.Anthropic(base_url=f"{sidecar}/anthropic", api_key=KEY)
gemini = genai.Client(api_key=KEY, http_options={"base_url": f"{sidecar}/gemini"})
bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=f"{sidecar}/bedrock")
llama = ollama.Client(f"{sidecar}/ollama")
chat = {"model": "m1", "messages": [], "stream": True}
ask = {"model": "m1", "input": "hi", "stream": True}
code = "application_suspended"
reason = "is suspended: A drill"

calls = [
    (lambda: gpt.chat.completions.create(**chat), openai.APIError, reason),
    (lambda: gpt.responses.create(**ask), openai.APIError, reason),
    (lambda: claude.messages.create(**chat, max_tokens=9), anthropic.APIStatusError, reason),
    (
        lambda: gemini.models.generate_content_stream(model="m1", contents="hi"),
        errors.APIError,
        code,
    ),
    # No event makes this client raise, so its connection is broken instead.
    (lambda: gemini.interactions.create(**ask), Exception, "closed connection"),
    (lambda: bedrock.converse_stream(modelId="m1")["stream"], EventStreamError, code),
    (lambda: llama.chat(**chat), ollama.ResponseError, code),
]
streams = []
for call, kind, text in calls:
    stream = iter(call())
    next(stream)
    streams.append((stream, kind, text))

httpx.post(
    status_url,
    json={"status": "suspended", "reason": "A drill"},
    headers={"authorization": f"Bearer {operator}"},
    timeout=90,
).raise_for_status()

for stream, kind, text in streams:
    with raises(kind, text):
        list(stream)
