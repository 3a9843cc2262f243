"""An MTP head drafts what it drafts in llama-server, which `make test-mtp` is given."""

import os
import re

import httpx
import numpy as np
import pytest

from shunter_engines.llamacpp.kv_cache.cells import common_prefix_length
from shunter_engines.llamacpp.speculative import drafter
from tests.support.gateway import free_port, wait_until
from tests.support.tiny_mtp import FAMILIES, tiny_mtp_model
from tests.support.token_engine import EXACT, ask, loaded, random_tokens
from tests.support.upstreams import running

pytestmark = pytest.mark.mtp

PROMPT = random_tokens("prompt", 300)  # more than one batch
LENGTH = 100
_BEST_CANDIDATE = re.compile(r"draft candidate +0, pos +(\d+): +(\d+) \( *([\d.]+)\)")


def by_llama_server(path, options):
    """Return a greedy reply, and each draft as its tokens and their probabilities."""
    port, log = free_port(), path.with_name("log")
    command = [
        *(os.environ["SHUNTER_TEST_LLAMA_SERVER"], "--model", path, "--offline", "--fit", "off"),
        *("--host", "127.0.0.1", "--port", port, "--threads", 1, "--parallel", 1, "--no-warmup"),
        *("--spec-type", "draft-mtp", "--spec-draft-n-max", 3, "--spec-draft-p-min", 0),
        *("--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "-ctkd", "f32", "-ctvd", "f32"),
        *(("--model-draft", options["draft_model"]) if options else ()),
        "--no-spec-draft-backend-sampling",  # which counts a suppressed token among the best ten
        *("--verbose", "--log-file", log),
    ]
    url = f"http://127.0.0.1:{port}"
    body = {"prompt": PROMPT, "n_predict": LENGTH, "temperature": 0, "return_tokens": True}
    with running(list(map(str, command)), f"{url}/health", {}):
        response = httpx.post(f"{url}/completion", json=body, timeout=60, trust_env=False)
        assert response.is_success, response.text
        wait_until(lambda: b"stop processing" in log.read_bytes())
    drafts = []
    for depth, token, probability in _BEST_CANDIDATE.findall(log.read_text(errors="replace")):
        if depth == "0":
            drafts.append(([], []))
        drafts[-1][0].append(int(token))
        drafts[-1][1].append(float(probability))
    return response.json()["tokens"], drafts


def among_the_best_ten(logits):
    """The best token's probability, as llama-server logs it."""
    best = np.sort(logits)[-10:]
    return 1 / np.exp(best - best[-1]).sum()


@pytest.mark.parametrize("family", FAMILIES)
async def test_drafts_equal_those_of_llama_server(tmp_path, family, head_logits, monkeypatch):
    path, options = tiny_mtp_model(tmp_path, family)
    tokens, drafts = by_llama_server(path, options)
    # The two draft at different places, so one run verifies no draft, and proposes at every place.
    for choose in (drafter.best_draft_length, lambda *arguments: 0):
        monkeypatch.setattr(drafter, "best_draft_length", choose)
        async with loaded(path, **options, **EXACT) as engine:
            assert (await ask(engine, PROMPT, LENGTH)).tokens == tokens
    done, accepted = 1, []
    for draft, probabilities in drafts:
        for logits in head_logits[(*PROMPT, *tokens[:done])]:
            assert [row.argmax() for row in logits] == draft
            assert list(map(among_the_best_ten, logits)) == pytest.approx(probabilities, abs=0.002)
        accepted.append(common_prefix_length(draft, tokens[done:]))
        done += accepted[-1] + 1
    assert done >= LENGTH - 2
    assert {0, 1} < set(accepted)
