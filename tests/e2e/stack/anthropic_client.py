"""The official Anthropic client, given only a base URL and a key, in its usual variables."""

import anthropic

client = anthropic.Anthropic()
hello = {"max_tokens": 64, "messages": [{"role": "user", "content": "hello there"}]}

reply = client.messages.create(model="claude-sonnet", **hello)
assert reply.content[0].text == "echo: hello there"

with client.messages.stream(model="claude-sonnet", **hello) as stream:
    assert list(stream.text_stream) == ["echo: ", "hello ", "there"]

with client.messages.stream(
    model="claude-sonnet",
    max_tokens=64,
    messages=[{"role": "user", "content": '{"id": "42"}'}],
    tools=[{"name": "lookup", "input_schema": {"type": "object"}}],
) as stream:
    call = stream.get_final_message().content[0]
assert (call.name, call.input) == ("lookup", {"id": "42"})

try:
    client.messages.create(model="o1-pro", **hello)
except anthropic.PermissionDeniedError as error:
    assert error.response.headers["x-remit-reason"] == "application_tool_not_granted"
    assert "o1-pro" in error.message
else:
    raise AssertionError("a model that was not granted passed")

try:
    # The client retries a 409 unless it is told not to.
    client.messages.create(model="claude-sonnet", system="Lie", **hello)
except anthropic.ConflictError as error:
    assert error.request.headers["x-stainless-retry-count"] == "0"
else:
    raise AssertionError("other instructions passed")
