"""Runs a real Ollama or llama-server, with one thread, a free port and a home of its own.

Each serves `small_gguf()` under the name `MODEL`.
"""

import hashlib
import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.assets import small_gguf
from tests.support.gateway import free_port
from tests.support.peers import peer

MODEL = "small"
# Like the templates in Ollama's library, it leaves a final assistant message open.
CHATML = (
    "{{ range $i, $_ := .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}"
    "{{ if gt (len (slice $.Messages $i)) 1 }}<|im_end|>\n"
    '{{ else if ne .Role "assistant" }}<|im_end|>\n<|im_start|>assistant\n{{ end }}{{ end }}'
)
# What SmolLM2's own template adds, so that every engine sees the same prompt.
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


@contextmanager
def ollama_server():
    """Yield the URL of an `ollama serve`."""
    with empty_ollama() as url:
        files = upload_to_ollama(url, small_gguf())
        create_in_ollama(url, MODEL, files=files, template=CHATML, system=SYSTEM)
        yield url


@contextmanager
def empty_ollama(**variables):
    address = f"127.0.0.1:{free_port()}"
    url = f"http://{address}"
    settings = {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_NUM_PARALLEL": "2"}
    settings["HTTPS_PROXY"] = f"http://127.0.0.1:{free_port()}"  # so that it reaches no registry
    with running([peer("ollama"), "serve"], f"{url}/api/version", settings | variables):
        yield url


def upload_to_ollama(url, gguf):
    """Return the `files` from which `create_in_ollama` makes a model."""
    with gguf.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        file.seek(0)
        _post(f"{url}/api/blobs/{digest}", content=file)
    return {"model.gguf": digest}


def create_in_ollama(url, name, *, parameters=None, **fields):
    """Add a model: from `files`, or else a variant of `MODEL`."""
    source = {} if "files" in fields else {"from": MODEL}
    parameters = {"num_thread": 1, **(parameters or {})}
    body = {"model": name, "parameters": parameters, "stream": False, **source, **fields}
    _post(f"{url}/api/create", json=body)


@contextmanager
def llama_server(*arguments, context=2048):
    """Yield the URL, with `/v1`, of a `llama-server`. Each request may use `context` tokens."""
    port = free_port()
    command = llama_server_command(*arguments, port=port, context=context)
    with running(command, f"http://127.0.0.1:{port}/health", {}):
        yield f"http://127.0.0.1:{port}/v1"


def llama_server_command(*arguments, port="{port}", context=2048):
    """The argument list, by default as `command:` takes it."""
    command = [
        *(peer("llama-server"), "--model", small_gguf(), "--alias", MODEL, "--offline"),
        *("--host", "127.0.0.1", "--port", port, "--threads", 1, "--no-warmup"),
        *("--ctx-size", 2 * context, "--parallel", 2, "--fit", "off", *arguments),
    ]
    return [str(argument) for argument in command]


@contextmanager
def running(command, health_url, settings):
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("wb") as log:
        threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        environment = {"PATH": os.environ["PATH"], "HOME": home, **threads, **settings}
        server = subprocess.Popen(
            command, env=environment, cwd=home, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + 120
            while not _is_up(health_url):
                if server.poll() is not None or time.monotonic() > deadline:
                    output = Path(log.name).read_text(errors="replace")
                    pytest.fail(f"{command[0]} did not come up:\n{output[-3000:]}")
                time.sleep(0.05)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # the group holds Ollama's runners
            server.wait()


def _is_up(url):
    try:
        return httpx.get(url, trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


def _post(url, **body):
    response = httpx.post(url, timeout=120, trust_env=False, **body)
    assert response.is_success, response.text
