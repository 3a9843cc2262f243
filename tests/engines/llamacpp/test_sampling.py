"""Each field's effect on the real model, and extreme values on a tiny one."""

import random

import pytest
import pytest_asyncio

from tests.support.assets import small_gguf
from tests.support.tiny_gguf import VOCABULARY, tiny_gguf
from tests.support.token_engine import ask, loaded

pytestmark = pytest.mark.asyncio(loop_scope="module")

STORY = "Once upon a time"
COUNT = "1, 2, 3, 4, 5"
EXTREMES = {
    "temperature": [None, 0, 1e-300, 1e-5, 100],
    "top_k": [None, 0, 1, 2**31 - 1],
    "top_p": [None, 0, 1e-300, 0.9999999, 1],
    "min_p": [None, 0, 1e-300, 1],
    "presence_penalty": [None, -2, 2],
    "frequency_penalty": [None, -2, 2],
    "repeat_penalty": [None, 0.01, 100],
    "repeat_last_n": [None, -1, 0, 1, 2**31 - 1],
    "seed": [None, -1, 0, 2**32 - 1, -(2**63), 2**63 - 1],
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def write():
    async with loaded(small_gguf(), context=256, kv_tokens=4096) as engine:

        async def write(text, length=8, **sampling):
            prompt = engine.tokenizer.encode(text, control=False)
            return tuple((await ask(engine, prompt, length, **sampling)).tokens)

        yield write


async def test_a_seed_fixes_the_reply(write):
    replies = [await write(STORY, temperature=2, seed=seed) for seed in (0, 0, -1, -1, None, None)]
    assert replies[0] == replies[1] and replies[2] == replies[3]
    assert len(set(replies)) == 4


async def test_a_higher_temperature_spreads_the_choice(write):
    async def choices(temperature):
        return {await write(STORY, 1, temperature=temperature, seed=seed) for seed in range(12)}

    assert len(await choices(0)) == 1 < len(await choices(1)) < len(await choices(5))


@pytest.mark.parametrize("field", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
async def test_each_filter_can_narrow_the_choice_to_the_best_token(write, field):
    greedy = await write(STORY)
    assert await write(STORY, temperature=5, seed=1) != greedy
    assert await write(STORY, temperature=5, seed=1, **field) == greedy


async def test_top_k_keeps_that_many_tokens(write):
    replies = {await write(STORY, 1, temperature=100, top_k=3, seed=seed) for seed in range(20)}
    assert len(replies) == 3


async def test_the_repeat_penalty_counts_the_prompt_within_its_window(write):
    comma = await write(COUNT, 1)  # the last one lies three tokens back
    replies = [await write(COUNT, 1, repeat_penalty=100, repeat_last_n=n) for n in (0, 2, 3, -1)]
    assert [reply == comma for reply in replies] == [True, True, False, False]


async def test_the_frequency_penalty_grows_with_each_use_in_the_reply(write):
    plain, once = await write(COUNT, 30), await write(COUNT, 30, presence_penalty=2)
    growing = await write(COUNT, 30, frequency_penalty=2)
    comma = plain[0]
    assert growing[0] == comma
    assert growing.count(comma) < once.count(comma)


async def test_the_presence_penalty_counts_only_the_reply(write):
    plain, loose, keen = [await write(STORY, 32, presence_penalty=p) for p in (0, 2, -2)]
    assert plain[0] == loose[0] == keen[0]
    assert keen != plain
    assert len(set(loose)) > max(len(set(plain)), len(set(keen)))


async def test_extreme_values_still_give_tokens(tmp_path):
    rng = random.Random(0)
    async with loaded(tiny_gguf(tmp_path / "a.gguf")) as engine:
        for _ in range(400):
            sampling = {field: rng.choice(values) for field, values in EXTREMES.items()}
            reply = await ask(engine, [5, 6, 5], 6, **sampling)
            assert len(reply.tokens) == 6, sampling
            assert all(0 <= token < VOCABULARY for token in reply.tokens), sampling


async def test_tokens_that_the_model_suppresses_never_come(tmp_path):
    metadata = {"tokenizer.ggml.suppress_tokens": list(range(VOCABULARY - 2))}
    async with loaded(tiny_gguf(tmp_path / "a.gguf", metadata=metadata)) as engine:
        reply = await ask(engine, [5], 50, temperature=100, seed=0)
    assert set(reply.tokens) == {VOCABULARY - 2, VOCABULARY - 1}
