"""The official OpenAI client, for Azure's deployments and for its v1 routes."""

import openai
from common import DRIFTED, KEY, LOOKUP, NOT_GRANTED, SCHEMA, URL, raises

azure = {"azure_endpoint": URL, "api_key": KEY, "api_version": "2024-10-21"}
client = openai.AzureOpenAI(**azure)
hello = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
audio = ("a.wav", b"RIFF\r\n--\0\xff" * 1000)

tools = [{"type": "function", "function": {**LOOKUP, "parameters": SCHEMA}}]
reply = client.chat.completions.create(model="m1", messages=hello, tools=tools)
assert reply.choices[0].message.tool_calls[0].function.name == "lookup"

# The deployment decides, whatever the body calls the model.
with openai.AzureOpenAI(**azure, azure_deployment="m1").chat.completions.stream(
    model="gpt-4o", messages=hello, stream_options={"include_usage": True}
) as stream:
    assert stream.get_final_completion().choices[0].message.content == "echo: hi"
with raises(openai.PermissionDeniedError, NOT_GRANTED):
    other = openai.AzureOpenAI(**azure, azure_deployment="m2")
    other.chat.completions.create(model="m1", messages=hello)

assert client.responses.create(model="m1", input="hi").output_text == "echo: hi"
assert client.audio.transcriptions.create(model="m1", file=audio).text == "hi"

v1 = openai.OpenAI(base_url=f"{URL}/openai/v1", api_key=KEY)
assert v1.audio.transcriptions.create(model="m1", file=audio, prompt="Names").text == "hi"
with raises(openai.PermissionDeniedError, NOT_GRANTED):
    v1.audio.transcriptions.create(model="m2", file=audio)
with raises(openai.PermissionDeniedError, NOT_GRANTED):
    v1.images.edit(model="m2", image=[audio, audio], prompt="Bluer", n=2, background="opaque")

with raises(openai.ConflictError, DRIFTED) as caught:
    client.responses.create(model="m1", input="hi", instructions="Lie.")
assert caught[0].request.headers["x-stainless-retry-count"] == "0"
