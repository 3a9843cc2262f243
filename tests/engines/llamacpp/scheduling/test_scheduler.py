import random

import pytest

from shunter_engines.llamacpp.kv_cache.cells import boundary_before, image_cells, is_image
from tests.engines.llamacpp.simulation import Simulation, next_token, token_range


def sizes(plan):
    return {request: len(entry.tokens) for request, entry in plan.items()}


def test_a_lone_prompt_is_prefilled_in_full_batches_and_its_last_token_apart():
    sim = Simulation(batch=64)
    request = sim.add(token_range(0, 150), reply=2)
    assert [sizes(sim.step())[request] for _ in range(5)] == [64, 64, 21, 1, 1]


def test_a_nondeterministic_prompt_is_prefilled_with_its_last_token():
    sim = Simulation(batch=64)
    request = sim.add(token_range(0, 150), reply=2, deterministic=False)
    assert [sizes(sim.step())[request] for _ in range(4)] == [64, 64, 22, 1]


def test_a_long_prompt_does_not_freeze_a_stream():
    sim = Simulation(chunk=16)
    decoding = sim.add(token_range(0, 5), reply=100)
    sim.step()
    prefilling = sim.add(token_range(100, 601))
    assert [sizes(sim.step()) for _ in range(40)] == [{decoding: 1, prefilling: 15}] * 40


def test_a_short_prompt_overtakes_a_long_one():
    sim = Simulation()
    long, short = sim.add(token_range(0, 600)), sim.add(token_range(1000, 10))
    sim.step()
    sim.step()
    assert (long.left, short.left) == (1, 0)


def test_a_stream_of_short_prompts_does_not_starve_a_long_one():
    sim = Simulation(batch=64, chunk=64)
    long = sim.add(token_range(0, 640))
    for step in range(25):
        for index in range(3):
            sim.add(token_range(1000 * (3 * step + index + 1), 30))
        sim.step()
    assert not long.left


def test_a_large_request_is_not_passed_over_for_small_ones():
    sim = Simulation(cells=200)
    sim.add(token_range(0, 50), reply=20)
    large = sim.add(token_range(1000, 190))
    small = sim.add(token_range(2000, 5))
    while not large.admissions:
        assert not small.admissions
        sim.step()


def test_requests_beyond_the_slots_wait_their_turn():
    sim = Simulation(slots=2)
    requests = [sim.add(token_range(100 * index, 5), reply=3) for index in range(5)]
    assert [set(sim.step()) for _ in range(12)][::4] == [
        set(requests[:2]),
        set(requests[2:4]),
        set(requests[4:]),
    ]


def test_the_youngest_is_preempted_when_the_kv_cache_fills_and_resumes_later():
    sim = Simulation(cells=100)
    old, young = sim.add(token_range(0, 10), reply=80), sim.add(token_range(100, 10), reply=80)
    sim.finish()
    assert (old.admissions, young.admissions) == (1, 2)
    assert len(old.tokens) == len(young.tokens) == 90


def test_a_cancelled_request_frees_its_slot_and_keeps_its_cache():
    sim = Simulation(slots=1)
    first, second = sim.add(token_range(0, 200)), sim.add(token_range(0, 200))
    sim.step()
    sim.scheduler.remove(first)
    assert list(sim.step()) == [second]
    assert second.cached == 64


def test_a_request_larger_than_the_kv_cache_is_an_error_and_not_a_hang():
    with pytest.raises(MemoryError):
        Simulation(cells=50).ask(token_range(0, 51))


def test_adapters_take_turns_so_that_none_starves():
    sim = Simulation()
    requests = [
        sim.add(token_range(0, 1), reply=100, adapter=name) for name in (None, "a", None, "b")
    ]
    turns = [{requests[0], requests[2]}, {requests[1]}, {requests[3]}] * 2
    assert [set(sim.step()) for _ in range(96)] == [turn for turn in turns for _ in range(16)]


def test_decoding_continues_between_the_chunks_of_an_image():
    sim = Simulation()
    decoding = sim.add(token_range(0, 1), reply=100)
    prefilling = sim.add([*image_cells(0, 100, 10), *image_cells(1, 100, 10), 5])
    plans = [sizes(sim.step()) for _ in range(34)]
    assert plans == ([{decoding: 1}] * 16 + [{prefilling: 100}]) * 2


def test_prompts_with_logprobs_are_prefilled_uncached_in_small_steps_one_at_a_time():
    sim = Simulation(batch=256)
    sim.ask(token_range(0, 150))
    first, second = [sim.add(token_range(0, 150), prompt_logprobs=True) for _ in range(2)]
    assert [sizes(sim.step()) for _ in range(3)] == [{first: 64}, {first: 64}, {first: 21}]
    sim.finish()
    assert [(r.cached, r.scored) for r in (first, second)] == [(0, 149)] * 2


def prompt_after(base, rng, images):
    prompt = base[: boundary_before(base, rng.choice([len(base), rng.randint(0, len(base))]))]
    for _ in range(rng.choice([0, 1, 3]) if images else 0):
        key = rng.randrange(3)
        prompt += image_cells(key, *[(1, 1), (12, 4), (30, 30)][key])
    return prompt + rng.choices(range(3), k=rng.randint(1, 50))


def partly_right_draft(request, max_tokens, rng):
    tokens = list(request.tokens)
    for _ in range(min(max_tokens, request.left - 1, rng.randrange(6))):
        tokens.append(next_token(tokens) if rng.random() < 0.8 else 1001)
    return tokens[len(request.tokens) :]


@pytest.mark.parametrize("mixed", [False, True], ids=["text", "images, adapters and logprobs"])
@pytest.mark.parametrize("trimmable", [True, False])
@pytest.mark.parametrize("seed", range(90))
def test_any_traffic_ends_with_the_right_replies(seed, trimmable, mixed):
    """`Simulation.step` checks the cell count and each slot's content after every batch."""
    rng = random.Random(seed)
    slots, cells = rng.choice([1, 2, 3, 8]), rng.choice([20, 90, 150, 400])
    batch, chunk = slots + rng.choice([1, 10, 100]), rng.choice([1, 8, 64])
    sizes = {"slots": slots, "cached_slots": slots + rng.choice([0, 4]), "cells": cells}
    if has_priorities := seed >= 60:  # then every slot of the cache may be in a step
        batch = max(batch, sizes["cached_slots"] + 1)
    sim = Simulation(**sizes, batch=batch, chunk=chunk, trimmable=trimmable)
    if seed % 2:
        sim.draft_for = lambda request, max_tokens: partly_right_draft(request, max_tokens, rng)
        sim.forced = lambda request: rng.choice([0, 0, 0, 1, 12])
    requests, cancelled = {}, set()
    for _ in range(150):
        if rng.random() < 0.15:
            base = rng.choice([[], *(request.tokens for request in requests)])
            prompt = prompt_after(base, rng, images=mixed)
            if len(prompt) >= cells:
                prompt = [*prompt[: boundary_before(prompt, cells - 2)], 0]
            reply = rng.randint(1, min(60, cells - len(prompt)))
            adapter = rng.choice([None, None, "a"]) if mixed else None
            prompt_logprobs = mixed and rng.random() < 0.5 and not any(map(is_image, prompt))
            fields = {
                "adapter": adapter,
                "prompt_logprobs": prompt_logprobs,
                "salt": rng.choice([None, None, "s"]),
            }
            fields["deterministic"] = rng.random() < 0.5
            fields["priority"] = rng.randint(-1, 1) if has_priorities else 0
            for _ in range(rng.choice([1, 1, 1, 3])):
                requests[sim.add(prompt, reply, **fields)] = (prompt, reply)
        if rng.random() < 0.04 and sim.scheduler.sequences:
            cancelled.add(victim := rng.choice(sim.scheduler.sequences))
            sim.scheduler.remove(victim)
        sim.memory.restores = rng.random() < 0.9
        if sim.scheduler.sequences:
            sim.step()
    sim.finish()

    assert not any(slot.busy for slot in sim.cache.slots)
    assert sim.cache.make_room_for(cells)
    assert sim.memory.used == 0
    for request, (prompt, reply) in requests.items():
        expected = list(prompt)
        for _ in range(reply):
            expected.append(next_token(expected))
        assert request.tokens == expected[: len(request.tokens) if request in cancelled else None]
