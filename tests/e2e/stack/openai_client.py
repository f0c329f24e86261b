"""The official OpenAI client, given only a base URL and a key, in its usual variables."""

import json

import openai

client = openai.OpenAI()
hello = [{"role": "user", "content": "hello there"}]
lookup = {"name": "lookup", "parameters": {"type": "object"}}
ask = [{"role": "user", "content": '{"id": "42"}'}]

reply = client.chat.completions.create(model="gpt-4o", messages=hello)
assert reply.choices[0].message.content == "echo: hello there"

chunks = client.chat.completions.create(model="gpt-4o", messages=hello, stream=True)
words = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
assert words == ["echo: ", "hello ", "there"]

tools = [{"type": "function", "function": lookup}]
with client.chat.completions.stream(model="gpt-4o", messages=ask, tools=tools) as stream:
    call = stream.get_final_completion().choices[0].message.tool_calls[0]
assert (call.function.name, json.loads(call.function.arguments)) == ("lookup", {"id": "42"})

with client.responses.stream(model="gpt-4o", input="hello there") as stream:
    assert stream.get_final_response().output_text == "echo: hello there"

reply = client.responses.create(model="gpt-4o", input=ask, tools=[{"type": "function", **lookup}])
assert reply.output[0].name == "lookup"

assert client.embeddings.create(model="gpt-embed", input="hello").data[0].embedding == [0.5, -0.5]
assert [model.id for model in client.models.list()] == ["gpt-4o", "gpt-4o-mini"]

try:
    client.chat.completions.create(model="o1-pro", messages=hello)
except openai.PermissionDeniedError as error:
    assert error.code == "application_tool_not_granted"
    assert "o1-pro" in error.message
else:
    raise AssertionError("a model that was not granted passed")

try:
    # The client retries a 409 unless it is told not to.
    client.chat.completions.create(model="gpt-4o", messages=[{"role": "system", "content": "Lie"}])
except openai.ConflictError as error:
    assert error.code == "release_instructions_drifted"
    assert error.request.headers["x-stainless-retry-count"] == "0"
else:
    raise AssertionError("other instructions passed")

try:
    client.with_options(api_key="wrong").chat.completions.create(model="gpt-4o", messages=hello)
except openai.AuthenticationError as error:
    assert error.code == "invalid_key"
else:
    raise AssertionError("a wrong key passed")
