import contextlib
import sqlite3
import time

import pytest

from shunter import ShunterError
from shunter_gateway.config import ResponsesConfig
from shunter_gateway.state.sqlite import ResponseStore
from shunter_protocols.openai.responses import Record
from tests.support.gateway import ABLE_PUPPET, serving

CONFIG = {"models": {"able": {"engine": ABLE_PUPPET, "placement": "inline"}}}


def record(name, *texts):
    items = [{"id": f"{name}-{number}", "text": text} for number, text in enumerate(texts)]
    return Record(response={"id": name}, inputs=items[:-1], outputs=items[-1:])


def opened(home, **limits):
    return contextlib.aclosing(_Closing(home, ResponsesConfig(**limits)))


class _Closing(ResponseStore):
    aclose = ResponseStore.close


def on_disk(home):
    return b"".join(file.read_bytes() for file in home.iterdir())


def test_a_response_survives_a_kill(tmp_path):
    with serving(tmp_path, CONFIG) as gateway:
        stored = gateway.openai.responses.create(model="able", input="Remember the 9:14.")
        gateway.process.kill()
    with serving(tmp_path) as gateway:
        assert gateway.openai.responses.retrieve(stored.id) == stored
        asked = {"previous_response_id": stored.id, "extra_body": {"script": [{"say": "request"}]}}
        assert "9:14" in gateway.openai.responses.create(input="When?", **asked).output_text


@pytest.mark.parametrize("cause", ["switched off", "damaged"])
def test_a_response_that_cannot_be_stored_is_still_sent(tmp_path, cause):
    file = tmp_path / "home/responses.sqlite"
    file.parent.mkdir()
    if cause == "damaged":
        file.write_text("no database, " * 100)
    with serving(tmp_path, CONFIG | {"responses": {"days": int(cause == "damaged")}}) as gateway:
        response = gateway.post("/v1/responses", input="Hi", store=True)
        assert (response.status_code, response.headers["x-shunter-ignored"]) == (200, "store")
        assert (str(file) in gateway.log) == file.exists() == (cause == "damaged")


async def test_the_file_is_private_versioned_and_in_wal_mode(tmp_path):
    async with opened(tmp_path) as store:
        await store.put(record("a", "Hi"))
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    with contextlib.closing(sqlite3.connect(tmp_path / "responses.sqlite")) as db:
        state = db.execute("SELECT * FROM pragma_user_version, pragma_journal_mode").fetchone()
        assert state == (1, "wal")
        db.execute("PRAGMA user_version = 2")
    before = on_disk(tmp_path)
    async with opened(tmp_path) as store:
        with pytest.raises(ShunterError, match="newer Shunter"):
            await store.put(record("b", "Hi"))
    assert on_disk(tmp_path) == before


async def test_old_responses_go(tmp_path, monkeypatch):
    now = time.time()
    async with opened(tmp_path, days=2) as store:
        for day, name in enumerate("ab"):
            monkeypatch.setattr(time, "time", lambda day=day: now + day * 86400)
            await store.put(record(name, "Hi"))
        monkeypatch.setattr(time, "time", lambda: now + 2.5 * 86400)
        assert (await store.get("a"), await store.get("b")) == (None, record("b", "Hi"))
        assert list((await store.recall(None, ["a-0", "b-0"])).items) == ["b-0"]


async def test_the_oldest_make_room_but_not_for_one_that_can_never_fit(tmp_path):
    async with opened(tmp_path, max_mib=1) as store:
        for name in "abcdef":
            await store.put(record(name, name * 300_000))
        with pytest.raises(ShunterError, match="max_mib"):
            await store.put(record("huge", "x" * 2**21))
        assert [name for name in (*"abcdef", "huge") if await store.get(name)] == ["d", "e", "f"]
    assert len(on_disk(tmp_path)) <= 2**20


async def test_shared_text_is_kept_once_and_erased_with_its_last_response(tmp_path):
    secret = "the 9:14 is late " * 10_000
    async with opened(tmp_path, max_mib=1) as store:
        for number in range(30):
            await store.put(record(str(number), secret, "reply"))
        for number in range(30):
            assert await store.get(str(number)) == record(str(number), secret, "reply")
            assert await store.delete(str(number))
        assert b"9:14" not in on_disk(tmp_path)
