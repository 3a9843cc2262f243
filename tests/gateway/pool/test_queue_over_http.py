"""These tests check how clients see a model's queue."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import FAKE_ENGINE, FULL_FAKE_ENGINE, serving, wait_until
from tests.support.routes import on_every_route

HI = [{"role": "user", "content": "Hi"}]
PATH = "/v1/chat/completions"


def key(name):
    return {"authorization": f"Bearer {name}-key"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    single = {"engine": FAKE_ENGINE, "placement": "inline", "concurrency": 1}
    single["defaults"] = {"stop_loops": False}
    priorities = {"admin": 0, "ann": 0, "bob": 0, "chat": 5, "batch": -5}
    config = {
        "models": {
            "one": single,
            "short": single | {"queue": 0, "engine": FULL_FAKE_ENGINE},
            "pausing": single | {"capabilities": ["priority", "extra.script"]},
        },
        "keys": [
            {"name": name, "key": f"{name}-key", "priority": priority, "see_all": True}
            for name, priority in priorities.items()
        ],
    }
    with serving(tmp_path_factory.mktemp("queue"), config) as gateway:
        gateway.http.headers.update(key("admin"))
        yield gateway


def occupying(gateway, model, script=(60,)):
    wait_until(lambda: not gateway.status(model)["running"])
    body = {"model": model, "messages": HI, "script": script, "stream": True}
    return gateway.connection(PATH, body, key("admin"))


def test_higher_priority_goes_first_and_equal_keys_go_round_robin(gateway):
    names = ["batch", "ann", "ann", "ann", "bob", "chat"]
    with ThreadPoolExecutor(8) as pool, occupying(gateway, "one") as first:
        wait_until(lambda: gateway.status("one")["running"])
        for count, name in enumerate(names, 1):
            pool.submit(gateway.chat, "one", headers=key(name), script=[0.02, "ok"])
            wait_until(lambda count=count: gateway.status("one")["waiting"] == count)
        first.close()
    rows = gateway.http.get("/shunter/requests").json()["requests"][: len(names)]
    served = sorted(rows, key=lambda row: row["received"] + row["queue"])
    assert [row["key"] for row in served] == ["chat", "ann", "bob", "ann", "ann", "batch"]


def test_flex_goes_after_the_other_requests_of_its_key(gateway):
    with ThreadPoolExecutor(2) as pool, occupying(gateway, "pausing") as first:
        wait_until(lambda: gateway.status("pausing")["running"])
        flex = pool.submit(
            gateway.post, "/v1/responses", model="pausing", input="Hi", service_tier="flex"
        )
        wait_until(lambda: gateway.status("pausing")["waiting"] == 1)
        usual = pool.submit(gateway.chat, "pausing", script=[0.02, "ok"], service_tier="priority")
        wait_until(lambda: gateway.status("pausing")["waiting"] == 2)
        first.close()
    later, earlier = gateway.http.get("/shunter/requests").json()["requests"][:2]
    assert later["received"] + later["queue"] < earlier["received"] + earlier["queue"]
    assert "x-shunter-ignored" not in flex.result().headers
    assert usual.result().headers["x-shunter-ignored"] == "service_tier"


def test_flex_is_reported_as_ignored_by_a_model_that_cannot_pause(gateway):
    assert gateway.chat("one", service_tier="flex").headers["x-shunter-ignored"] == "service_tier"


@on_every_route
def test_a_full_queue_answers_503_with_retry_after(gateway, route):
    with occupying(gateway, "short"):
        wait_until(lambda: gateway.status("short")["running"])
        answer = route.ask(gateway, "short")
    assert (answer.status, answer.headers["retry-after"]) == (503, "5")
    assert "The queue of 'short' is full" in answer.error


def test_an_invalid_request_does_not_queue_and_a_disconnect_leaves_the_queue(gateway):
    with occupying(gateway, "one"):
        wait_until(lambda: gateway.status("one")["running"])
        assert gateway.chat("one", logprobs=True).status_code == 400
        with gateway.connection(PATH, {"model": "one", "messages": HI}, key("ann")):
            wait_until(lambda: gateway.status("one")["waiting"] == 1)
        wait_until(lambda: gateway.status("one")["waiting"] == 0)


def read_all(connection):
    data = b""
    while not data.endswith(b"\r\n0\r\n\r\n"):
        data += (more := connection.recv(2**20))
        assert more
    return data


def test_an_unread_reply_frees_its_slot_and_is_buffered_whole(gateway):
    with occupying(gateway, "one", ["a" * 1000] * 3000) as unread:
        wait_until(lambda: unread.recv(1, 2))  # MSG_PEEK
        assert gateway.say("one") == "ok"
        data = read_all(unread)
    assert data.count(b"a" * 1000) == 3000
    assert b"[DONE]" in data


def test_a_stream_that_outgrows_its_buffer_is_ended_when_another_request_waits(gateway):
    with occupying(gateway, "one", [{"forever": "a" * 4000}]) as unread:
        wait_until(lambda: gateway.status("one")["running"])
        assert gateway.say("one") == "ok"
        data = read_all(unread)
    last = json.loads(data.rpartition(b"data: {")[2].partition(b"\n")[0].join([b"{", b""]))
    assert "not being read" in last["error"]["message"]
    assert len(data) < 32 * 2**20
