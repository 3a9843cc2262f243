"""Compares greedy replies from different devices, which round differently."""

import msgspec

from tests.support.gateway import wait_until

PROMPT = "The railway was opened in 1841, and " * 12 + "its first station was"
_NEAR_TIE = 0.15  # in log probability


def model(path, **options):
    settings = {"disk_cache_gib": 0, "slots": 1, **options}
    return {"model": str(path), "context": 1024, "options": msgspec.to_builtins(settings)}


def reference(path):
    """The model on the CPU with llama.cpp's own kernels, which is what a device should match."""
    stock = {"attention_kernel": False, "matmul_kernel": False, "flash_attention": True}
    return model(path, gpu_layers=0, **stock)


def greedy(gateway, name):
    """Return the reply's log probabilities and the model's placement, and unload it."""
    settings = {"temperature": 0, "max_tokens": 24, "logprobs": 2, "ignore_eos": True}
    response = gateway.post("/v1/completions", model=name, prompt=PROMPT, **settings)
    assert response.status_code == 200, response.text
    placement = gateway.status(name)["placement"]
    gateway.ollama.generate(name, keep_alive=0)
    wait_until(lambda: gateway.status(name)["state"] == "unloaded")
    return response.json()["choices"][0]["logprobs"], placement


def assert_same_text(ours, cpus):
    """The replies may part only where the CPU itself nearly chose the other token."""
    steps = zip(ours["tokens"], cpus["tokens"], cpus["token_logprobs"], strict=True)
    for index, (token, expected, best) in enumerate(steps):
        if token != expected:
            assert best - cpus["top_logprobs"][index].get(token, -100) < _NEAR_TIE
            return
        assert abs(ours["token_logprobs"][index] - best) < 2 * _NEAR_TIE
