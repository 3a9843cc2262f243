import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import ClientDisconnect

from shunter import Busy, EngineFailure
from shunter_gateway.server.cancel_scope import CancelOnDisconnect


def connect():
    closed = asyncio.get_running_loop().create_future()
    scope = {"state": {"connection": SimpleNamespace(closed=closed)}}
    return scope, lambda: closed.set_result(None)


async def assert_task_goes_on():
    await asyncio.sleep(0.001)
    assert not asyncio.current_task().cancelling()


@pytest.mark.parametrize("has_left", [False, True])
async def test_work_is_cancelled_when_the_client_leaves(has_left):
    scope, leave = connect()
    if has_left:
        leave()
    else:
        asyncio.get_running_loop().call_later(0.001, leave)
    with pytest.raises(ClientDisconnect), CancelOnDisconnect(scope):
        await asyncio.Event().wait()
    await assert_task_goes_on()


async def test_a_disconnect_as_the_work_ends_cancels_nothing_after_it():
    scope, leave = connect()
    with CancelOnDisconnect(scope):
        leave()
    await assert_task_goes_on()


async def test_work_that_swallows_the_cancellation_ends_as_usual():
    scope, leave = connect()
    leave()
    with CancelOnDisconnect(scope), pytest.raises(asyncio.CancelledError):
        await asyncio.Event().wait()
    await assert_task_goes_on()


async def test_the_first_reason_wins_and_cleaning_up_is_not_cancelled_again():
    scope, leave = connect()
    with pytest.raises(Busy), CancelOnDisconnect(scope) as block:
        asyncio.get_running_loop().call_soon(block.cancel, lambda: Busy("Not read."))
        try:
            await asyncio.Event().wait()
        finally:
            leave()
            cleaned_up = await asyncio.sleep(0.001, True)
    assert cleaned_up
    await assert_task_goes_on()


@pytest.mark.parametrize("whole_task", [False, True])
async def test_work_that_cancels_itself_is_a_failure_and_not_a_disconnect(whole_task):
    work = asyncio.get_running_loop().create_future()
    with pytest.raises(EngineFailure, match="cancelled"), CancelOnDisconnect(connect()[0]):
        (asyncio.current_task() if whole_task else work).cancel()
        await work
    await assert_task_goes_on()
