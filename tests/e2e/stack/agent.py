"""An agent that knows nothing of Remit. It prints the model's answer and its own variables."""

import json
import os

import openai

reply = openai.OpenAI().chat.completions.create(
    model="gpt-4o", messages=[{"role": "user", "content": "hello"}]
)
print(json.dumps({"answer": reply.choices[0].message.content, "environment": dict(os.environ)}))
