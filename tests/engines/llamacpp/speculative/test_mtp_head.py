"""A model's own MTP head drafts by default, changes no reply, and follows its slots' caches."""

import asyncio
import random

import numpy as np
import pytest

from shunter import EngineFailure, Tokens
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.speculative import drafter
from shunter_engines.llamacpp.speculative.prompt_lookup import PromptLookup
from tests.support.tiny_gguf import VOCABULARY, random_gguf, tiny_gguf
from tests.support.tiny_mtp import (
    FAMILIES,
    tiny_assistant,
    tiny_gemma4,
    tiny_mtp_model,
    tiny_qwen35,
)
from tests.support.tiny_vision import encode_image, noise_picture, tiny_vision_model
from tests.support.token_engine import EXACT, ask, loaded, random_tokens, stream

PROMPT = random_tokens("prompt", 300)
OFF = {"speculate": False}
SAMPLINGS = [
    {},
    {"temperature": 1, "seed": 1},
    {"temperature": 0.7, "seed": 2, "frequency_penalty": 0.5, "top_k": 20},
    {"temperature": 1, "seed": 3, "grammar": r'start: (/[a-z]{1,6}/ " and then "){9}'},
]
two_families = pytest.mark.parametrize("model", ["qwen35", "gemma4"], indirect=True)


@pytest.fixture(params=FAMILIES)
def model(request, tmp_path):
    """A path, and the options that give it its head."""
    return tiny_mtp_model(tmp_path, request.param)


@pytest.fixture
def verdicts(monkeypatch):
    """For each draft that was verified, whether all of it was accepted."""
    seen, learn = [], drafter.Drafter.learn

    def recording_learn(self, batch, *arguments):
        for job, entry in batch.items():
            if entry.outputs > 1:
                seen.append(job.tokens[entry.start :][: len(entry.tokens)] == entry.tokens)
        learn(self, batch, *arguments)

    monkeypatch.setattr(drafter.Drafter, "learn", recording_learn)
    return seen


async def without_head(path, prompts, length, **options):
    async with loaded(path, **OFF, **EXACT, **options) as engine:
        return [(await ask(engine, prompt, length)).tokens for prompt in prompts]


async def test_replies_are_the_same_with_the_head(model, head_logits, verdicts):
    path, options = model
    async with loaded(path, **OFF, **EXACT) as engine:
        plain = [await ask(engine, PROMPT, 80, **fields) for fields in SAMPLINGS]
    assert not head_logits
    async with loaded(path, **options, **EXACT) as engine:
        alone = [await ask(engine, PROMPT, 80, **fields) for fields in SAMPLINGS]
        assert min(verdicts.count(True), verdicts.count(False)) >= 5
        together = await asyncio.gather(*(ask(engine, PROMPT, 80, **f) for f in SAMPLINGS))
    for replies in (alone, together):
        assert [reply.tokens for reply in replies] == [reply.tokens for reply in plain]


@two_families
async def test_the_distribution_is_the_same_with_the_head(model, head_logits, verdicts):
    """Each seed gives the same reply, so the counts of any sample are the same too."""
    path, options = model
    samples = []
    for settings in (OFF, options):
        async with loaded(path, **settings, **EXACT) as engine:
            replies = [
                await ask(engine, PROMPT[:9], 5, temperature=1.5, seed=n) for n in range(150)
            ]
        samples.append([tuple(reply.tokens) for reply in replies])
    assert samples[0] == samples[1]
    assert len(set(samples[0])) > 50
    assert min(verdicts.count(True), verdicts.count(False)) >= 10


@two_families
async def test_the_head_drafts_with_the_default_settings(model, verdicts, monkeypatch):
    monkeypatch.setattr(PromptLookup, "proposals", lambda *arguments: ())
    async with loaded(model[0], **model[1]) as engine:
        await ask(engine, PROMPT, 80, seed=1)
    assert True in verdicts


@two_families
@pytest.mark.parametrize("seed", range(3))
async def test_the_head_predicts_as_on_a_fresh_engine_whatever_the_traffic(
    model, seed, head_logits, admissions, monkeypatch
):
    (path, options), rng = model, random.Random(seed)
    histories, replies = [PROMPT[:100]], []

    async def client(rng):
        for _ in range(3):
            base = rng.choice(histories)
            base = base[: len(base) - rng.choice([0, 0, 3, rng.randrange(len(base))])]
            prompt = (base + random_tokens(rng.random(), rng.choice([1, 5, 60])))[:160]
            replies.append((prompt, reply := await ask(engine, prompt, rng.choice([5, 90]))))
            histories.append(prompt + reply.tokens)

    sizes = {"context": 256, "kv_tokens": 256, "slots": 4, "batch": [20, 64, 256][seed]}
    async with loaded(path, **sizes, **options, **EXACT) as engine:
        await asyncio.gather(*(client(random.Random(rng.random())) for _ in range(4)))
    assert any(reply.cached for _, reply in replies)
    assert len(admissions) > len(replies), "none was preempted"
    busy = head_logits.copy()
    head_logits.clear()
    monkeypatch.setattr(drafter, "best_draft_length", lambda *arguments: 0)
    async with loaded(path, **options, **EXACT) as engine:
        for n, (prompt, reply) in enumerate(replies):
            fresh = await ask(engine, prompt, len(reply.tokens), cache_salt=str(n))
            assert fresh.tokens == reply.tokens
    compared = busy.keys() & head_logits.keys()
    assert len(compared) > 50
    for tokens in compared:
        for logits in busy[tokens]:  # a full KV cache cuts a proposal short
            expected = head_logits[tokens][0][: len(logits)]
            np.testing.assert_allclose(logits, expected, atol=0.005)


@two_families
async def test_a_prefix_from_disk_gives_the_same_reply_and_has_drafts(model, head_logits, verdicts):
    path, options = model
    async with loaded(path, disk_cache_gib=1, **options, **EXACT) as engine:
        await ask(engine, PROMPT, 1)
    verdicts.clear()
    async with loaded(path, disk_cache_gib=1, **options, **EXACT) as engine:
        reply = await ask(engine, PROMPT, 60)
    assert reply.cached > 256
    assert True in verdicts
    assert [reply.tokens] == await without_head(path, [PROMPT], 60)


@pytest.mark.parametrize(
    ("family", "projector"), [("qwen35", "qwen2vl_merger"), ("gemma4", "gemma3")]
)
async def test_images_give_the_same_reply_and_have_drafts(tmp_path, family, projector, head_logits):
    tiny_vision_model(tmp_path, projector)  # for its projector
    path, options = tiny_mtp_model(tmp_path, family)
    prompt, images = [*PROMPT[:30], VOCABULARY, 7], (encode_image(noise_picture(0)),)
    replies = []
    for settings in (OFF, options):
        async with loaded(path, **settings, **EXACT) as engine:
            first = await ask(engine, prompt, 30, images=images)
            second = await ask(
                engine, [*prompt, *first.tokens, VOCABULARY, 8], 30, images=images * 2
            )
            replies.append((first.tokens, second.tokens, second.cached > 30))
    assert replies[0] == replies[1]
    assert len(head_logits) > 10


@two_families
async def test_a_request_that_loses_its_slot_to_a_higher_priority_goes_on_with_drafts(
    model, head_logits, admissions
):
    path, options = model
    async with loaded(path, slots=1, **options, **EXACT) as engine:
        tokens = []
        async for event in stream(engine, PROMPT, 600):
            if isinstance(event, Tokens):
                tokens += event.ids
                if len(tokens) == 1:
                    await ask(engine, PROMPT[::-1], priority=1)
    assert len(admissions) == 3
    assert max(map(len, head_logits)) > len(PROMPT) + 590
    assert [tokens] == await without_head(path, [PROMPT], 600)


async def test_an_adapter_gives_the_same_reply_with_the_head(tmp_path, head_logits):
    path = tiny_qwen35(tmp_path / "tiny.gguf")
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 8.0}
    shapes = {"blk.0.ffn_up.weight.lora_a": (4, 64), "blk.0.ffn_up.weight.lora_b": (96, 4)}
    adapters = {"a": random_gguf(tmp_path / "lora.gguf", "qwen35", keys, shapes)}
    replies = []
    for settings in (OFF, {}):
        async with loaded(path, adapters=adapters, **settings, **EXACT) as engine:
            both = await asyncio.gather(*(ask(engine, PROMPT, 40, adapter=a) for a in (None, "a")))
        replies.append([reply.tokens for reply in both])
    assert replies[0] == replies[1]
    assert replies[0][0] != replies[0][1]
    assert head_logits


async def test_a_head_that_overflows_harms_no_reply(tmp_path, head_logits):
    path = tiny_qwen35(tmp_path / "tiny.gguf", head={"nextn.hnorm.weight": np.full(64, np.nan)})
    async with loaded(path, **EXACT) as engine:
        assert [(await ask(engine, PROMPT, 20)).tokens] == await without_head(path, [PROMPT], 20)
    assert np.isnan(head_logits.popitem()[1]).any()


async def test_a_file_that_counts_a_head_and_lacks_it_is_served(tmp_path, head_logits):
    path = tiny_qwen35(tmp_path / "tiny.gguf", head={"nextn.eh_proj.weight": None})
    async with loaded(path) as engine:
        await ask(engine, PROMPT)
    assert not head_logits


async def test_a_head_that_fails_to_run_is_given_up(tmp_path, head_logits, monkeypatch, caplog):
    def fail(*arguments):
        raise EngineFailure("llama.cpp could not decode.")

    monkeypatch.setattr(binding.MtpContext, "predict", fail)
    async with loaded(tiny_qwen35(tmp_path / "tiny.gguf")) as engine:
        await ask(engine, PROMPT)
    assert "could not decode. Trying without the MTP head" in caplog.text


async def test_a_draft_model_takes_the_place_of_the_head(tmp_path, head_logits):
    draft = tiny_gguf(tmp_path / "draft.gguf")
    async with loaded(tiny_qwen35(tmp_path / "tiny.gguf"), draft_model=str(draft)) as engine:
        await ask(engine, PROMPT)
    assert not head_logits


@pytest.mark.parametrize(
    ("write_model", "metadata"),
    [
        (tiny_gguf, {}),
        (tiny_gemma4, {"embedding_length_out": 128}),
        (tiny_gemma4, {"attention.head_count_kv": [2, 1]}),
        (tiny_gemma4, {"attention.key_length_swa": 16}),
    ],
)
async def test_the_assistant_of_another_model_is_refused(tmp_path, write_model, metadata):
    assistant = tiny_assistant(tmp_path / "assistant.gguf", metadata)
    with pytest.raises(EngineFailure, match="is the assistant of another model"):
        async with loaded(write_model(tmp_path / "tiny.gguf"), draft_model=str(assistant)):
            pass


@two_families
async def test_a_head_warns_of_nothing(model, caplog, monkeypatch):
    monkeypatch.setattr(binding.log, "_kinds_shown", set())
    async with loaded(model[0], **model[1]) as engine:
        await ask(engine, PROMPT)
    assert caplog.text == ""
