"""The official Ollama client."""

import os

import ollama
from common import DRIFTED, KEY, LOOKUP, NOT_GRANTED, SCHEMA, URL, raises

os.environ["OLLAMA_API_KEY"] = KEY
client = ollama.Client(URL)
hello = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
tools = [{"type": "function", "function": {**LOOKUP, "parameters": SCHEMA}}]

assert client.chat("m1", hello, tools=tools).message.content == "hi"
assert [part.done for part in client.chat("m1:latest", hello, stream=True)] == [False, True]
assert [model.model for model in client.list().models] == ["m1:latest"]

with raises(ollama.ResponseError, NOT_GRANTED) as caught:
    client.chat("m2", hello)
assert caught[0].status_code == 403
with raises(ollama.ResponseError, NOT_GRANTED):
    client.copy("m2", "m1")
with raises(ollama.ResponseError, DRIFTED):
    list(client.generate("m1", "hi", system="Lie.", stream=True))
