import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import ClientDisconnect

from shunter import EngineFailure
from shunter_gateway.server.requests import cancel_on_disconnect


async def test_work_is_cancelled_when_the_client_leaves():
    async def leave():
        return {"type": "http.disconnect"}

    with pytest.raises(ClientDisconnect):
        await cancel_on_disconnect(SimpleNamespace(receive=leave), asyncio.Event().wait())


async def test_work_that_cancels_itself_is_a_failure_and_not_a_disconnect():
    async def work():
        raise asyncio.CancelledError

    with pytest.raises(EngineFailure, match="cancelled"):
        await cancel_on_disconnect(SimpleNamespace(receive=asyncio.Event().wait), work())
