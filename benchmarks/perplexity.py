"""Compares perplexity with and without Shunter's CPU kernels: `python -m benchmarks.perplexity`."""

import argparse
import math
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import httpx

from benchmarks.speed import servers
from shunter_engines.common.cpu import usable_cores

_STOCK = dict.fromkeys(("attention_kernel", "matmul_kernel", "both_layouts"), False)
_STOCK["flash_attention"] = True


def main() -> None:
    parser = argparse.ArgumentParser(description="Score one text with and without the kernels.")
    parser.add_argument("model", type=servers.existing_file, help="a GGUF file")
    parser.add_argument("text", type=servers.existing_file, help="of up to 8,000 tokens, in UTF-8")
    args = parser.parse_args()
    text = args.text.read_text(encoding="utf-8-sig")
    ours, stock = (_logprobs(args.model, options, text) for options in ({}, _STOCK))
    with_kernels, without = math.exp(-fmean(ours)), math.exp(-fmean(stock))
    print(f"{len(ours):,} tokens: {with_kernels:.4f} with the kernels and {without:.4f} without")
    print(f"The difference is {with_kernels / without - 1:+.2%}.")


def _logprobs(model: Path, options: dict[str, Any], text: str) -> list[float]:
    server = servers.shunter(model, usable_cores(), options, on_gpu=False)
    body = {"model": "model", "prompt": text, "echo": True, "logprobs": 0, "max_tokens": 0}
    with tempfile.TemporaryDirectory() as home, server.running(Path(home)) as (url, _):
        response = httpx.post(f"{url}/v1/completions", json=body, timeout=3600, trust_env=False)
    if response.is_error:
        raise SystemExit(response.text)
    logprobs: list[float] = response.json()["choices"][0]["logprobs"]["token_logprobs"]
    return logprobs[1:]  # nothing predicts the first token


if __name__ == "__main__":
    main()
