"""These tests check the request queue's order, limits and draining."""

import asyncio
import random
from collections import Counter

import pytest

from shunter import Busy
from shunter_gateway.config import Caller
from shunter_gateway.pool.fair_queue import FairQueue
from shunter_gateway.pool.queue import QUICK_SLOTS_PER_KEY, RequestQueue

ANN, BOB = Caller(name="ann"), Caller(name="bob")
CHAT, BATCH = Caller(name="chat", priority=1), Caller(name="batch", priority=-1)


def fill_and_empty(callers, max_size=99):
    queue = FairQueue()
    refused = [queue.add(f"{each.name}{n}", each, max_size) for n, each in enumerate(callers)]
    return [queue.pop() for _ in range(len(queue))], list(filter(None, refused))


def test_higher_priority_goes_first_and_equal_keys_go_round_robin():
    order, _ = fill_and_empty([BATCH, ANN, ANN, ANN, BOB, BOB, CHAT])
    assert order == ["chat6", "ann1", "bob4", "ann2", "bob5", "ann3", "batch0"]


def test_a_key_that_fills_the_queue_shuts_out_only_itself_and_those_below():
    order, refused = fill_and_empty([ANN, ANN, ANN, ANN, BOB, BOB, BATCH, CHAT], max_size=3)
    assert (order, refused) == (
        ["chat7", "ann0", "bob4"],
        ["ann3", "ann2", "bob5", "batch6", "ann1"],
    )


def test_no_key_is_served_twice_while_its_equal_waits():
    for seed in range(200):
        rng, queue, waiting, served = random.Random(seed), FairQueue(), Counter(), {}
        for step in range(120):
            if rng.random() < 0.6:
                caller = rng.choice([ANN, ANN, ANN, BOB, CHAT, BATCH])
                waiting[caller] += 1
                if refused := queue.add((caller, step), caller, 10):
                    assert refused[0].priority == min(each.priority for each in +waiting)
                    waiting[refused[0]] -= 1
            elif queue:
                caller, _ = queue.pop()
                assert caller.priority == max(each.priority for each in +waiting)
                waiting[caller] -= 1
                served = {
                    other: n + 1 for other, n in served.items() if caller in (ANN, BOB)
                } or served
                served.pop(caller, None)
                assert all(n <= 1 for n in served.values())
            served = {each: served.get(each, 0) for each in (ANN, BOB) if waiting[each]}
            assert len(queue) == waiting.total() <= 10


async def test_quick_work_takes_no_generation_slot_and_a_drain_waits_for_it():
    queue = RequestQueue("m", lambda: 1)
    swap = queue.drained()
    async with queue.slot(BATCH, 0, quick=True), queue.slot(BATCH, 0, quick=True):
        async with queue.slot(CHAT, 0):
            pass
        draining = asyncio.ensure_future(swap.__aenter__())
        await asyncio.sleep(0)
        assert not draining.done()
    await asyncio.wait_for(draining, 30)
    await swap.__aexit__(None, None, None)


@pytest.mark.parametrize("seed", range(20))
async def test_slots_are_never_exceeded_and_never_lost(seed):
    rng, queue, inside = random.Random(seed), RequestQueue("m", lambda: 3), set()

    async def request(number):
        async with queue.slot(rng.choice([ANN, BOB, CHAT]), 8):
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


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


async def hold(slot, started, name):
    async with slot:
        started.append(name)
        await asyncio.Future()


async def test_one_key_cannot_take_all_the_quick_slots_nor_any_other_with_quick_work():
    queue, started = RequestQueue("m", lambda: 1), []
    callers = [*[ANN] * 20, BOB]
    tasks = [
        asyncio.create_task(hold(queue.slot(each, 0, quick=True), started, each))
        for each in callers
    ]
    await settle()
    assert started == [*[ANN] * QUICK_SLOTS_PER_KEY, BOB]
    assert queue.running == 0
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_a_request_that_has_begun_goes_on_while_the_slots_wait_for_its_eviction():
    draining, started = [], []
    queue = RequestQueue("m", lambda: 1, lambda: bool(draining))
    async with queue.slot(ANN, 9) as admission:
        async with admission.reply_slot():
            tasks = [asyncio.create_task(hold(queue.slot(BOB, 9), started, "bob"))]
            await settle()
        tasks += [asyncio.create_task(hold(admission.reply_slot(), started, n)) for n in (2, 3)]
        await settle()
        assert started == ["bob"]
        draining.append(True)
        queue.fill_slots()
        await settle()
        assert started == ["bob", 2]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.mark.parametrize("seed", range(20))
async def test_requests_with_many_replies_never_exceed_the_slots_and_all_finish(seed):
    rng, queue, inside, begun = random.Random(seed), RequestQueue("m", lambda: 3), Counter(), set()

    async def reply(admission):
        async with admission.reply_slot():
            with admission.free_slots(rng.choice([0, 0, 2])) as free:
                inside["slots"] += 1 + free
                try:
                    assert inside["slots"] <= 3
                    for _ in range(rng.randint(0, 6)):
                        await asyncio.sleep(0)
                finally:
                    inside["slots"] -= 1 + free

    async def request():
        async with queue.slot(rng.choice([ANN, BOB, CHAT]), 4) as admission:
            begun.add(admission)
            admission.most_at_once = rng.randint(1, 4)
            try:
                async with asyncio.TaskGroup() as replies:  # which would wrap a `Busy`
                    for _ in range(rng.randint(1, 9)):
                        replies.create_task(reply(admission))
            finally:
                begun.remove(admission)

    async def swap():
        async with queue.drained():
            await settle()
            assert not begun

    tasks = []
    for number in range(100):
        tasks.append(asyncio.create_task(swap() if number == 50 else request()))
        if rng.random() < 0.3 and (victim := rng.randrange(max(0, number - 9), number + 1)) != 50:
            tasks[victim].cancel()
        await settle()
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)
    assert set(map(type, outcomes)) == {type(None), Busy, asyncio.CancelledError}
    assert (queue.running, len(queue.waiting)) == (0, 0)


async def test_only_replies_of_at_least_its_priority_keep_a_request_from_an_engine_that_pauses():
    queue, started = RequestQueue("m", lambda: 2), []
    queue.engine_can_pause = True
    callers = [BATCH, BATCH, BATCH, CHAT, ANN, ANN, CHAT, CHAT]
    tasks = [
        asyncio.create_task(hold(queue.slot(each, 9), started, n)) for n, each in enumerate(callers)
    ]
    await settle()
    assert started == [0, 1, 3, 4, 6]
    for ending, starting in [(0, []), (3, [7]), (6, []), (7, [5]), (4, []), (5, [2])]:
        started.clear()
        tasks[ending].cancel()
        await settle()
        assert started == starting
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_the_replies_of_a_higher_priority_all_go_first():
    queue, order = RequestQueue("m", lambda: 1), []

    async def run(slot, name):
        async with slot:
            order.append(name)
            await settle()

    async with queue.slot(CHAT, 9) as admission:
        replies = (run(admission.reply_slot(), "chat") for _ in range(3))
        await asyncio.gather(run(queue.slot(BATCH, 9), "batch"), *replies)
    assert order == ["chat", "chat", "chat", "batch"]
