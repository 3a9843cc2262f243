import pytest

from tests.support.gateway import free_port
from tests.support.upstreams import ollama_server


@pytest.fixture(autouse=True)
def no_default_ollama(monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")


@pytest.fixture(scope="module")
def url():
    with ollama_server() as url:
        yield url
