"""The official Google client, for the Gemini API and for Vertex AI."""

import httpx
from common import DRIFTED, KEY, LOOKUP, NOT_GRANTED, SCHEMA, URL, raises
from google import genai
from google.genai import errors

sent = []
options = {
    "base_url": URL,
    "httpx_client": httpx.Client(event_hooks={"request": [sent.append]}, timeout=90),
    "retry_options": {"attempts": 3},
}
client = genai.Client(api_key=KEY, http_options=options)
vertex = genai.Client(vertexai=True, api_key=KEY, http_options=options)
tools = [{"function_declarations": [{**LOOKUP, "parameters_json_schema": SCHEMA}]}]
hello = {"contents": "hi", "config": {"system_instruction": "Be brief.", "tools": tools}}

assert client.models.generate_content(model="m1", **hello).text == "hi"
assert vertex.models.generate_content(model="m1", **hello).text == "hi"
chunks = client.models.generate_content_stream(model="m1", **hello)
assert [chunk.text for chunk in chunks] == ["hi", "hi"]
assert [model.name for model in client.models.list()] == ["models/m1"]
assert client.interactions.create(model="m1", input="hi").id == "i1"

for caller in (client, vertex):
    with raises(errors.ClientError, NOT_GRANTED) as caught:
        caller.models.generate_content(model="m2", **hello)
    assert (caught[0].code, caught[0].status) == (403, "PERMISSION_DENIED")
with raises(errors.ClientError, "googleSearch"):
    search = {"tools": [{"google_search": {}}]}
    client.models.generate_content(model="m1", contents="hi", config=search)
with raises(errors.ClientError, DRIFTED):
    client.models.generate_content(model="m1", contents="hi", config={"system_instruction": "Lie."})
# This API retries a 409 whatever the reply says, so it gets a 403.
with raises(Exception, DRIFTED) as caught:
    client.interactions.create(model="m1", input="hi", system_instruction="Lie.")
assert type(caught[0]).__name__ == "PermissionDeniedError"

assert len(sent) == 10, "a refusal was retried"
