import random

import pytest

from tests.engines.llamacpp.simulation import Simulation, token_range


def decoding(sim, count, reply=300, **fields):
    requests = [sim.add(token_range(100 * n, 10), reply, **fields) for n in range(count)]
    while any(request.left == reply for request in requests):
        sim.step()
    return requests


@pytest.mark.parametrize("seed", range(40))
def test_the_highest_priority_gets_its_first_token_as_on_an_idle_engine(seed):
    rng = random.Random(seed)
    slots, trimmable = rng.choice([1, 2, 8]), rng.random() < 0.5
    sizes = {"slots": slots, "cached_slots": slots + rng.choice([0, 4]) * trimmable}
    sizes |= {"cells": rng.choice([200, 2000]), "trimmable": trimmable}
    busy = Simulation(**sizes, token_cost=rng.choice([0.03, 0.35]))
    for turn in range(5):
        for _ in range(slots + 1):
            prompt = rng.choices(range(3), k=rng.randint(1, 140))
            busy.add(prompt, 60, priority=rng.randint(-1, 0), adapter=rng.choice([None, "a"]))
        for _ in range(rng.randint(1, 20)):
            busy.step()
        prompt = token_range(1000 * (turn + 1), rng.randint(1, 199))
        idle = Simulation(**sizes)
        alone, urgent = idle.add(prompt, priority=1), busy.add(prompt, priority=1)
        while alone.left:
            expected, batch = idle.step(), busy.step()
            assert list(batch) == [urgent]
            assert batch[urgent].tokens == expected[alone].tokens
    busy.finish()


@pytest.mark.parametrize("seed", range(40))
def test_pausing_computes_no_token_twice(seed):
    """Only a trimmable cache that runs out of cells has to drop some."""
    rng = random.Random(seed)
    slots, trimmable = rng.choice([1, 2, 4]), rng.random() < 0.5
    spare = rng.choice([0, 1, 8]) * trimmable
    sim = Simulation(slots=slots, cached_slots=slots + spare, cells=9999, trimmable=trimmable)
    requests = []
    for number in range(30):
        prompt = token_range(1000 * number, rng.randint(1, 100))
        requests.append(sim.add(prompt, rng.randint(1, 30), priority=number // 5))
        for _ in range(rng.randrange(8)):
            if sim.scheduler.sequences:
                sim.step()
    sim.finish()
    assert sim.decoded == sum(len(request.tokens) - 1 for request in requests)


def test_a_paused_request_loses_only_the_cells_that_are_needed():
    sim = Simulation(slots=2, cells=1000)
    low = sim.add(token_range(0, 900), 50)
    while low.left == 50:
        sim.step()
    sim.add(token_range(5000, 200), priority=1)
    sim.finish()
    assert low.admissions == 2
    assert sim.decoded == 949 + 200 + 256


@pytest.mark.parametrize(("token_cost", "shared"), [(0.25, 10), (0.03, 40)])
def test_lower_priorities_join_as_many_steps_as_they_slow_by_a_quarter(token_cost, shared):
    sim = Simulation(slots=4, cached_slots=8, token_cost=token_cost)
    lows = decoding(sim, 4)
    urgent = sim.add([5000], 100, priority=1)
    assert list(sim.step()) == [urgent]
    batches = [set(sim.step()) for _ in range(40)]
    assert batches.count({urgent, *lows}) == shared
    assert batches.count({urgent}) == 40 - shared


def test_another_adapter_pays_for_whole_steps_however_cheap_a_token_is():
    sim = Simulation(cells=2000, token_cost=0.03)
    low = sim.add(token_range(100, 9), 500, adapter="a")
    sim.add([5000], 500, priority=1)
    assert 0 < [list(sim.step()) for _ in range(100)].count([low]) <= 25


def test_a_long_reply_starves_neither_a_lower_prefill_nor_another_adapter():
    sim = Simulation(cells=2000)
    lows = [sim.add(token_range(0, 90), 3), sim.add(token_range(100, 9), 3, adapter="a")]
    urgent = sim.add([5000], 1000, priority=1)
    while any(low.left for low in lows):
        sim.step()
    assert urgent.left


def test_a_prefill_takes_small_steps_once_a_higher_priority_is_known():
    sim = Simulation(batch=64, chunk=16)
    request = sim.add(token_range(0, 500))
    assert len(sim.step()[request].tokens) == 64
    sim.add([5000], priority=1)
    sim.step()
    assert len(sim.step()[request].tokens) == 16


def test_a_request_does_not_wait_for_a_lower_one_to_prefill_their_prefix():
    sim = Simulation()
    sim.add(token_range(0, 500))
    sim.step()
    urgent = sim.add(token_range(0, 500), priority=1)
    assert list(sim.step()) == [urgent]
    assert urgent.cached == 64


def test_nothing_lower_runs_while_a_prefix_comes_from_disk():
    sim = Simulation()
    decoding(sim, 2)
    urgent = sim.add(token_range(5000, 50), priority=1)
    sim.scheduler.awaiting_disk.update(sim.scheduler.admit())
    assert not sim.scheduler.schedule()
    sim.scheduler.remove(urgent)
    assert len(sim.step()) == 2
