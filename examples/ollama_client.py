"""Stream a reply with the official Ollama client. Only the host says that it is Shunter."""

import os

from ollama import Client

client = Client(host=os.environ.get("SHUNTER_URL", "http://127.0.0.1:11435"))

stream = client.chat(
    model=client.list().models[0].model,
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    options={"temperature": 0, "num_predict": 40},
    stream=True,
)
for part in stream:
    print(part.message.content, end="", flush=True)
print()
