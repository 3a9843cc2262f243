"""An MTP head's memory is counted, and a model's own head gets only what is left over."""

import pytest

from shunter_engines.llamacpp.provider import LlamaCppProvider
from tests.support.tiny_mtp import FAMILIES, tiny_mtp_model, tiny_qwen35
from tests.support.token_engine import EXACT, ask, loaded, random_tokens, spec_of

GIB = 2**30
PROMPT = random_tokens(0, 70)


@pytest.mark.parametrize("gpu", [0, GIB])
@pytest.mark.parametrize("family", FAMILIES)
async def test_the_estimate_is_within_five_percent(tmp_path, install, family, gpu):
    cards = install(gpu) if gpu else []
    path, options = tiny_mtp_model(tmp_path, family)
    estimate = await LlamaCppProvider().plan(spec_of(path, 32768, **options), gpu=gpu)
    async with loaded(path, 32768, **options) as engine:
        await ask(engine, PROMPT)
        assert estimate.cpu_bytes == pytest.approx(engine.placement.cpu_bytes, rel=0.05)
        assert estimate.gpu_bytes == pytest.approx(sum(card.used for card in cards), rel=0.05)


@pytest.mark.parametrize("layers", [None, 1, 2])
@pytest.mark.parametrize("family", ["qwen35moe", "gemma4"])
async def test_a_head_on_a_gpu_changes_no_reply(tmp_path, install, family, layers):
    path, options = tiny_mtp_model(tmp_path, family)
    async with loaded(path, speculate=False, **EXACT) as engine:
        expected = await ask(engine, PROMPT, 30)
    install(GIB)
    async with loaded(path, gpu_layers=layers, **options, **EXACT) as engine:
        assert (await ask(engine, PROMPT, 30, seed=1)).tokens == expected.tokens


async def test_the_head_costs_no_context_slot_or_layer(tmp_path):
    path = tiny_qwen35(tmp_path / "tiny.gguf", metadata={"context_length": 65536})
    extra = []
    for size in range(2**20, 2**28, 2**23):
        on, off = [
            await LlamaCppProvider().plan(spec_of(path, speculate=each), gpu=size)
            for each in (True, False)
        ]
        for name in ("fits", "context", "slots", "gpu_layers"):
            assert getattr(on, name) == getattr(off, name)
        extra.append(on.gpu_bytes > off.gpu_bytes)
    assert set(extra) == {True, False}


async def test_a_gpu_with_less_than_it_reports_loses_only_the_head(tmp_path, install, caplog):
    path = tiny_qwen35(tmp_path / "tiny.gguf", metadata={"context_length": 16384})
    install(GIB)
    async with loaded(path, None, speculate=False) as engine:
        expected = engine.placement
    install(1.1 * expected.gpu_bytes, claims=GIB)
    async with loaded(path, None) as engine:
        assert engine.placement == expected
        await ask(engine, PROMPT)
    assert "Trying without the MTP head" in caplog.text
