import asyncio
import random
from collections import Counter

import pytest

from shunter import Busy
from shunter_gateway.config import Caller
from shunter_gateway.pool.queue import Lanes, Queue

ANN, BOB = Caller(name="ann"), Caller(name="bob")
CHAT, BATCH = Caller(name="chat", priority=1), Caller(name="batch", priority=-1)


def filled(callers, most=99):
    lanes = Lanes()
    refused = [lanes.add(f"{each.name}{n}", each, most) for n, each in enumerate(callers)]
    return [lanes.pop() for _ in range(len(lanes))], list(filter(None, refused))


def test_keys_take_turns_after_those_of_higher_priority():
    order, _ = filled([BATCH, ANN, ANN, ANN, BOB, BOB, CHAT])
    assert order == ["chat6", "ann1", "bob4", "ann2", "bob5", "ann3", "batch0"]


def test_a_key_that_fills_the_queue_shuts_out_only_itself_and_those_below():
    order, refused = filled([ANN, ANN, ANN, ANN, BOB, BOB, BATCH, CHAT], most=3)
    assert (order, refused) == (
        ["chat7", "ann0", "bob4"],
        ["ann3", "ann2", "bob5", "batch6", "ann1"],
    )


def test_no_key_is_served_twice_while_its_equal_waits():
    for seed in range(200):
        rng, lanes, waiting, served = random.Random(seed), Lanes(), Counter(), {}
        for step in range(120):
            if rng.random() < 0.6:
                caller = rng.choice([ANN, ANN, ANN, BOB, CHAT, BATCH])
                waiting[caller] += 1
                if refused := lanes.add((caller, step), caller, 10):
                    assert refused[0].priority == min(each.priority for each in +waiting)
                    waiting[refused[0]] -= 1
            elif lanes:
                caller, _ = lanes.pop()
                assert caller.priority == max(each.priority for each in +waiting)
                waiting[caller] -= 1
                served = {
                    other: n + 1 for other, n in served.items() if caller in (ANN, BOB)
                } or served
                served.pop(caller, None)
                assert all(n <= 1 for n in served.values())
            served = {each: served.get(each, 0) for each in (ANN, BOB) if waiting[each]}
            assert len(lanes) == waiting.total() <= 10


async def test_quick_work_takes_no_replys_place_and_a_swap_waits_for_it():
    queue = Queue("m", lambda: 1)
    swap = queue.drained()
    async with queue.turn(BATCH, 0, quick=True), queue.turn(BATCH, 0, quick=True):
        async with queue.turn(CHAT, 0):
            pass
        draining = asyncio.ensure_future(swap.__aenter__())
        await asyncio.sleep(0)
        assert not draining.done()
    await asyncio.wait_for(draining, 30)
    await swap.__aexit__(None, None, None)


@pytest.mark.parametrize("seed", range(20))
async def test_places_are_never_exceeded_and_never_lost(seed):
    rng, queue, inside = random.Random(seed), Queue("m", lambda: 3), set()

    async def request(number):
        async with queue.turn(rng.choice([ANN, BOB, CHAT]), 8):
            inside.add(number)
            try:
                assert len(inside) <= 3
                for _ in range(rng.randint(0, 12)):
                    await asyncio.sleep(0)
            finally:
                inside.remove(number)

    async def swap():
        async with queue.drained():
            await asyncio.sleep(0)
            assert not inside

    tasks = []
    for number in range(150):
        tasks.append(asyncio.create_task(swap() if number == 70 else request(number)))
        if rng.random() < 0.3 and (victim := rng.randrange(max(0, number - 9), number + 1)) != 70:
            tasks[victim].cancel()
        await asyncio.sleep(0)
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)
    assert set(map(type, outcomes)) == {type(None), Busy, asyncio.CancelledError}
    assert (queue.running, len(queue.waiting)) == (0, 0)
