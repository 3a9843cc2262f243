"""Drafts and forced tokens save steps and change no reply. The tiny models have random weights."""

import asyncio
import collections
import json
import math
import random

import numpy as np
import pytest

from shunter import EngineFailure
from shunter_engines.llamacpp.speculative import draft_model, drafter
from shunter_engines.llamacpp.speculative.step_costs import StepCosts
from tests.support.assets import small_gguf
from tests.support.tiny_gguf import CAN_END, VOCABULARY, tiny_gguf
from tests.support.token_engine import EXACT, ask, loaded, reply_text

PROMPT = list(range(10, 50))
OFF = {"speculate": False}
RECORD = r'start: "{\"customer_name\":\"" /[a-z]{1,6}/ "\",\"year_of_birth\":" /[1-9][0-9]{3}/ "}"'
SAMPLINGS = {
    "greedy": {},
    "seeded": {"temperature": 1, "seed": 1},
    "penalised": {"temperature": 0.7, "seed": 2, "frequency_penalty": 0.5, "repeat_penalty": 1.3}
    | {"repeat_last_n": 64, "top_k": 20},
    "mirostat": {"temperature": 1, "seed": 3, "extra": {"mirostat": 2}},
    "grammar": {"temperature": 1, "seed": 4, "grammar": r'start: (/[a-z]{1,6}/ " and then "){9}'},
}


@pytest.fixture(autouse=True)
def flat_costs(monkeypatch):
    """As on a GPU, so that no count of steps depends on this machine's clock."""
    monkeypatch.setattr(StepCosts, "seconds", lambda curve, size: 1.0)


@pytest.fixture
def model(tmp_path):
    return tiny_gguf(tmp_path / "tiny.gguf", metadata=CAN_END)


def drafted(batches):
    return sum(max(0, entry.outputs - 1) for batch in batches for entry in batch)


def with_mistakes(tokens, every):
    return tuple(5 if n % every == every - 1 else token for n, token in enumerate(tokens))


@pytest.mark.parametrize("kind", ["plain", "hybrid", "recurrent", "window"])
async def test_replies_are_the_same_with_drafts_that_are_partly_wrong(tmp_path, kind, batches):
    path = tiny_gguf(tmp_path / "tiny.gguf", kind)
    async with loaded(path, **OFF, **EXACT) as engine:
        plain = [await ask(engine, PROMPT, 80, **fields) for fields in SAMPLINGS.values()]
    assert not drafted(batches)
    async with loaded(path, **EXACT) as engine:
        for fields, expected in zip(SAMPLINGS.values(), plain, strict=True):
            batches.clear()
            prediction = with_mistakes(expected.tokens, every=23)
            reply = await ask(engine, PROMPT, 80, prediction=prediction, **fields)
            assert (reply.tokens, reply.reason) == (expected.tokens, expected.reason)
            assert drafted(batches) or "grammar" in fields
            assert len(batches) < len(reply.tokens)
        together = await asyncio.gather(
            *(
                ask(engine, PROMPT, 80, prediction=with_mistakes(expected.tokens, 9), **fields)
                for fields, expected in zip(SAMPLINGS.values(), plain, strict=True)
            )
        )
    assert [reply.tokens for reply in together] == [reply.tokens for reply in plain]


async def test_drafts_leave_the_distribution_as_it_is(model, batches):
    """Four tokens are left to choose from, and the draft always proposes the same three."""
    ids, draft, samples = [20, 21, 22, 23], (20, 21, 22), 1500
    bias = {token: -100 for token in range(VOCABULARY) if token not in ids}
    probabilities = {(): 1.0}
    async with loaded(model, **OFF, **EXACT) as engine:
        for _ in draft:
            for start in list(probabilities):
                [step] = (await ask(engine, [*PROMPT, *start], 1, logprobs=VOCABULARY)).logprobs
                weights = {a.id: math.exp(a.logprob / 3) for a in step.alternatives if a.id in ids}
                probability = probabilities.pop(start) / sum(weights.values())
                probabilities |= {
                    (*start, token): probability * weight for token, weight in weights.items()
                }
    fields = {"temperature": 3, "logit_bias": bias, "prediction": draft}
    async with loaded(model, **EXACT) as engine:
        replies = [await ask(engine, PROMPT, 3, seed=seed, **fields) for seed in range(samples)]
    assert drafted(batches) >= samples
    counts = collections.Counter(tuple(reply.tokens) for reply in replies)

    def chi_squared(observed):
        expected = np.array([samples * probability for probability in probabilities.values()])
        return (
            ((np.array([observed[key] for key in probabilities]) - expected) ** 2) / expected
        ).sum()

    assert chi_squared(counts) < 103.4  # 63 degrees of freedom, p = 0.001
    # The test can tell: it fails a sampler that takes the draft on trust once in ten times.
    trusting = [draft if n % 10 == 0 else tuple(r.tokens) for n, r in enumerate(replies)]
    assert chi_squared(collections.Counter(trusting)) > 103.4


async def test_log_probabilities_are_those_of_each_tokens_own_place(model):
    async with loaded(model, **OFF, **EXACT) as engine:
        plain = await ask(engine, PROMPT, 30, logprobs=0, grammar=RECORD)
    async with loaded(model, **EXACT) as engine:
        fields = {"logprobs": 0, "grammar": RECORD, "prediction": tuple(plain.tokens)}
        reply = await ask(engine, PROMPT, 30, **fields)
    expected = [pytest.approx(each.logprob, abs=1e-3) for each in plain.logprobs]
    assert [each.logprob for each in reply.logprobs] == expected


async def test_forced_tokens_take_no_step_of_their_own(batches, monkeypatch):
    monkeypatch.setattr(drafter, "best_draft_length", lambda *arguments: 0)
    replies = []
    for options in (OFF, {}):
        async with loaded(small_gguf("F32"), context=256, **options, **EXACT) as engine:
            batches.clear()
            prompt = engine.tokenizer.encode("Ada was born in 1815. As JSON:", control=False)
            reply = await ask(engine, prompt, 40, grammar=RECORD)
            replies.append((reply_text(engine, reply), reply.tokens, len(batches)))
    (text, tokens, slow), (_, same, quick) = replies
    assert list(json.loads(text)) == ["customer_name", "year_of_birth"]
    assert same == tokens
    assert quick <= slow - 10


async def test_a_reply_that_is_forced_whole_needs_no_step_and_keeps_its_limit(model, batches):
    async with loaded(model, slots=1) as engine:
        whole, cut = await asyncio.gather(
            *(ask(engine, PROMPT, limit, grammar='start: "yes"') for limit in (9, 2))
        )
        assert (reply_text(engine, whole), whole.reason) == ("yes", "stop")
        assert (reply_text(engine, cut), cut.reason) == ("ye", "length")
    assert not batches


async def test_an_earlier_reply_is_a_draft_only_under_its_own_salt_and_with_no_seed(model, batches):
    async def steps(**fields):
        batches.clear()
        await ask(engine, PROMPT, 60, **{"frequency_penalty": 2, "ignore_eos": True} | fields)
        return len(batches)

    async with loaded(model, **EXACT) as engine:
        first = await steps(cache_salt="a")
        assert await steps(cache_salt="b") == first > 50
        assert await steps(cache_salt="a", seed=1) > 50
        assert await steps(cache_salt="a") < 15


async def test_drafts_cease_when_they_are_always_wrong(model, batches):
    rng = random.Random(0)
    prediction = tuple(rng.choices(range(3, VOCABULARY), k=3000))
    async with loaded(model) as engine:
        await ask(engine, PROMPT, 400, temperature=100, ignore_eos=True, prediction=prediction)
    assert drafted(batches[:20]) > 0
    assert drafted(batches[-200:]) < 40


class TestADraftModel:
    async def test_it_saves_steps_and_changes_nothing(self, model, batches, monkeypatch):
        monkeypatch.setattr(draft_model.DraftModel, "is_worthwhile", True)
        fields = {"ignore_eos": True, "logit_bias": {0: -100}}
        prompts = [PROMPT, list(range(3, 250)) * 2, PROMPT[::-1]]
        async with loaded(model, **OFF, **EXACT) as engine:
            plain = [(await ask(engine, prompt, 60, **fields)).tokens for prompt in prompts]
        async with loaded(model, draft_model=model.name, **EXACT) as engine:
            batches.clear()
            assert (await ask(engine, PROMPT, 60, **fields)).tokens == plain[0]
            assert drafted(batches) > 35
            replies = await asyncio.gather(*(ask(engine, p, 60, **fields) for p in prompts))
        assert [reply.tokens for reply in replies] == plain

    async def test_it_pauses_when_it_saves_nothing(self, model, monkeypatch):
        calls, propose = [], draft_model.DraftModel.propose
        monkeypatch.setattr(
            draft_model.DraftModel, "propose", lambda *a: calls.append(1) or propose(*a)
        )
        monkeypatch.setattr(StepCosts, "seconds", lambda curve, size: 1e-9 * size)
        async with loaded(model, draft_model=model.name) as engine:
            await ask(engine, PROMPT, 200, temperature=100, ignore_eos=True)
        assert len(calls) == 1 + 16  # one that prefills the prompt, and those that are reviewed

    @pytest.mark.parametrize(
        ("name", "words"),
        [("hybrid.gguf", "is recurrent"), ("real", "another vocabulary"), ("no.gguf", "no.gguf")],
    )
    async def test_one_that_cannot_serve_is_refused(self, model, tmp_path, name, words):
        tiny_gguf(tmp_path / "hybrid.gguf", "hybrid")
        with pytest.raises(EngineFailure, match=words):
            async with loaded(model, draft_model=str(small_gguf()) if name == "real" else name):
                pass


async def test_costs_learnt_on_a_short_prompt_are_not_used_on_a_long_one(model, monkeypatch):
    curves, last = [], []
    monkeypatch.setattr(StepCosts, "record", lambda curve, size, seconds: curves.append(curve))
    async with loaded(model, context=2048) as engine:
        for length in (40, 1100, 50):
            await ask(engine, (PROMPT * 30)[:length], 2)
            last.append(curves[-1])
    short, long, short_again = last
    assert short is short_again is not long
