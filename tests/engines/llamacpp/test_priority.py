"""Pausing and aborted steps, on real llama.cpp."""

import asyncio
import itertools
import random
import threading

import pytest

from shunter import Tokens
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.binding.library import api
from tests.engines.llamacpp.kv_cache.test_memory_kinds import fresh_reply, logits_after, new_context
from tests.support.assets import small_gguf
from tests.support.tiny_gguf import tiny_gguf
from tests.support.token_engine import EXACT, ask, loaded, random_tokens, stream

KINDS = ["plain", "hybrid", "recurrent", "window"]


class Steps:
    """Records the steps, and holds one of them back until a further job has been submitted."""

    def __init__(self, monkeypatch, held):
        self.done, self.aborted = [], []
        self._reached, self._released = threading.Event(), threading.Event()
        decode = binding.Context.decode

        def gated(context, entries):
            if len(self.done) == held:
                self._reached.set()
                assert self._released.wait(60)
            try:
                has_room = decode(context, entries)
            except binding.Aborted:
                self.aborted.append(entries)
                raise
            self.done.append(entries)
            return has_room

        monkeypatch.setattr(binding.Context, "decode", gated)

    @property
    def tokens(self):
        return sum(len(entry.tokens) for entries in self.done for entry in entries)

    async def interrupt(self, request):
        assert await asyncio.to_thread(self._reached.wait, 60)
        task = asyncio.create_task(request)
        await asyncio.sleep(0)
        self._released.set()
        return await task


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("held", [1, 9], ids=["prefill", "decode"])
async def test_a_paused_reply_goes_on_with_its_cache(tmp_path, monkeypatch, caplog, kind, held):
    path = tiny_gguf(tmp_path / "tiny.gguf", kind)
    long, short = random_tokens(0, 300), random_tokens(1, 20)
    expected = [fresh_reply(path, long, 30), fresh_reply(path, short, 5)]
    steps = Steps(monkeypatch, held)
    async with loaded(path, slots=1, batch=128, speculate=False, **EXACT) as engine:
        caplog.clear()
        low = asyncio.create_task(ask(engine, long, 30))
        high = await steps.interrupt(ask(engine, short, 5, priority=1))
        assert [(await low).tokens, high.tokens] == expected
    can_abort = kind in ("plain", "window")
    assert len(steps.aborted) == can_abort
    assert steps.done[held if can_abort else held + 1][0].tokens == short[:-1]
    assert steps.tokens == 329 + 24
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


@pytest.mark.parametrize(("kind", "length"), [("plain", 1000), ("window", 500)])
@pytest.mark.parametrize("share", [0.3, 0.8, 1])
def test_a_decode_that_is_aborted_midway_leaves_the_cache_as_it_was(tmp_path, kind, length, share):
    """The plain model's step has two micro-batches, and the window's overwrites old cells."""
    path, prompt = tiny_gguf(tmp_path / "tiny.gguf", kind), random_tokens(0, 1000)
    step = [(0, 990, random_tokens(1, length), 1)]

    def decode_until(context, last_node):
        nodes = itertools.count(1)
        callback = api.ggml_abort_callback(lambda _: next(nodes) >= last_node)
        logits_after(context, prompt[:990], 0)
        api.llama_set_abort_callback(context.pointer, callback, None)
        try:
            assert context.decode(step)
        finally:
            api.llama_set_abort_callback(context.pointer, api.ggml_abort_callback(), None)
        return next(nodes) - 1

    with new_context(path) as whole, new_context(path) as aborted, new_context(path) as fresh:
        nodes = decode_until(whole, 10**9)
        with pytest.raises(binding.Aborted):
            decode_until(aborted, int(share * nodes))
        expected = logits_after(fresh, prompt, 0)
        assert logits_after(aborted, prompt, 990) == pytest.approx(expected, abs=0.003)


async def test_an_equal_priority_aborts_nothing(tmp_path, monkeypatch):
    steps = Steps(monkeypatch, 1)
    async with loaded(tiny_gguf(tmp_path / "tiny.gguf"), slots=1) as engine:
        first = asyncio.create_task(ask(engine, [5, 6, 7], priority=1))
        await steps.interrupt(ask(engine, [8], priority=1))
        assert first.done()
    assert not steps.aborted


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
async def test_random_priorities_and_cancellations_change_no_reply(tmp_path, kind, seed):
    path, rng, replies = tiny_gguf(tmp_path / "tiny.gguf", kind), random.Random(seed), []
    options = {"slots": rng.choice([1, 3]), "kv_tokens": rng.choice([768, 4096])}

    async def client(priority, rng):
        for _ in range(4):
            await asyncio.sleep(rng.random() / 100)
            prompt = random_tokens(rng.randrange(3), rng.choice([5, 200, 700]))
            events = stream(engine, prompt, 20, priority=priority)
            await anext(events)
            if rng.random() < 0.2:
                await events.aclose()
            else:
                ids = [t async for e in events if isinstance(e, Tokens) for t in e.ids]
                replies.append((prompt, ids))

    async with loaded(path, 768, batch=1024, prefill_chunk=1024, **options, **EXACT) as engine:
        await asyncio.gather(*(client(n // 2, random.Random(rng.random())) for n in range(6)))
    for prompt, tokens in replies:
        assert tokens == fresh_reply(path, prompt, 20)


@pytest.mark.integration
async def test_a_real_model_resumes_a_paused_reply_unchanged(monkeypatch):
    """In F32, since with quantized weights the order of the cells alone can flip a token."""
    async with loaded(small_gguf("F32"), slots=1, speculate=False, **EXACT) as engine:
        story = engine.tokenizer.encode("Once upon a time, a train", control=False)
        other = engine.tokenizer.encode("The capital of France is", control=False)
        alone = await ask(engine, story, 24, cache_salt="apart")
        steps = Steps(monkeypatch, 10)
        low = asyncio.create_task(ask(engine, story, 24))
        await steps.interrupt(ask(engine, other, 4, priority=1))
        assert not low.done()
        assert await low == alone
    assert len(steps.aborted) == 1
    assert steps.tokens == len(story) + 23 + len(other) + 3
