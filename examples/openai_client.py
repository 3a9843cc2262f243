"""Stream a reply with the official OpenAI client. Only the base URL says that it is Shunter."""

import os

from openai import OpenAI

url = os.environ.get("SHUNTER_URL", "http://127.0.0.1:11435")
client = OpenAI(base_url=f"{url}/v1", api_key="unused")

stream = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    temperature=0,
    max_tokens=40,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
