"""These tests check failover, the circuit breaker, health checks and the choice of a replica."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from shunter import ChatRequest, Message, RawPrompt, Text
from shunter_gateway.pool.affinity import PrefixAffinity, prefix_hashes
from tests.support.fake_engine import gate
from tests.support.gateway import (
    FAKE_ENGINE,
    FULL_FAKE_ENGINE,
    free_port,
    run_shunter,
    serving,
    wait_until,
)
from tests.support.routes import ROUTES, on_every_route

INLINE = {"engine": FULL_FAKE_ENGINE, "placement": "inline"}
STATE = [{"say": "state"}]


def only_on(name, *steps):
    """A script whose `steps` are taken by the fake engine of that name alone."""
    return [*({"on": name, "do": step} for step in steps), "ok"]


def failing(kind="EngineFailure"):
    return {"raise": kind, "message": f"a scripted {kind}"}


def named(name, **more):
    return INLINE | {"options": {"name": name}} | more


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    models = {
        **{f"first-{route}": named("first", fallbacks=["spare"]) for route in ROUTES},
        **{name: named("first", fallbacks=["spare"]) for name in ("first", "late", "flaky")},
        "spare": named("spare"),
        "basic": {"engine": FAKE_ENGINE, "placement": "inline"},
        "basic-fallback": named("first", fallbacks=["basic"]),
        "chain": named("first", fallbacks=["basic", "spare"]),
        "unloadable": named("x", fallbacks=["spare"], options={"refuse_to_load": True}),
        "full": named("first", fallbacks=["spare"], concurrency=1, queue=0),
        "twins": INLINE | {"replicas": 2},
        "pausing": INLINE
        | {"replicas": 2, "concurrency": 1, "capabilities": ["priority", "extra.script"]},
        "doomed": INLINE | {"replicas": 2},
        "twice": INLINE | {"fallbacks": ["doomed", "doomed"]},
        "pair": {"engine": FAKE_ENGINE, "replicas": 2, "preload": True},
    }
    with serving(tmp_path_factory.mktemp("routing"), {"models": models}) as gateway:
        yield gateway


@on_every_route
def test_a_failure_before_the_first_output_goes_to_the_fallback(gateway, route):
    script = only_on("first", {"type": "start"}, failing())
    answer = route.ask(gateway, f"first-{route}", script=script)
    assert (answer.status, answer.text, answer.error) == (200, "ok", None)
    assert (answer.headers["x-shunter-model"], answer.models) == ("spare", {f"first-{route}"})


def test_a_request_goes_to_the_replica_whose_reply_it_can_pause(gateway):
    def ready():
        assert gateway.say("pausing", str(random.random())) == "ok"
        return all(each["state"] == "ready" for each in gateway.status("pausing")["replicas"])

    def occupying(text, **fields):
        body = {"model": "pausing", "messages": [{"role": "user", "content": text}]}
        return gateway.connection("/v1/chat/completions", body | {"script": [60], **fields})

    wait_until(ready)
    with occupying("usual"):
        wait_until(lambda: gateway.status("pausing")["running"] == 1)
        with occupying("flex", service_tier="flex"):
            wait_until(lambda: gateway.status("pausing")["running"] == 2)
            assert gateway.say("pausing", "new") == "ok"
            new, flex, usual = gateway.http.get("/shunter/requests").json()["requests"][:3]
    assert new["replica"] == flex["replica"] != usual["replica"]


def test_nothing_is_retried_after_output(gateway):
    answer = ROUTES[1].ask(gateway, "late", script=only_on("first", "half", failing()))
    assert (answer.text, answer.error) == ("half", "a scripted EngineFailure")


@pytest.mark.parametrize("kind", ["InvalidRequest", "ContextOverflow", "Unsupported"])
def test_a_client_error_is_not_retried_and_opens_no_breaker(gateway, kind):
    for _ in range(3):
        response = gateway.chat("first", script=only_on("first", failing(kind)))
        assert (response.status_code, response.headers["x-shunter-model"]) == (400, "first")


def test_a_fallback_that_would_drop_a_field_is_skipped(gateway):
    fields = {"script": only_on("first", failing()), "logprobs": True}
    assert gateway.chat("chain", **fields).headers["x-shunter-model"] == "spare"
    response = gateway.chat("basic-fallback", **fields)
    assert response.status_code == 500
    assert "a scripted EngineFailure" in response.text


def test_a_model_that_does_not_load_or_is_full_has_its_fallback_answer(gateway):
    assert gateway.chat("unloadable").headers["x-shunter-model"] == "spare"
    body = {"model": "full", "messages": [{"role": "user", "content": "Hi"}], "script": [60]}
    with gateway.connection("/v1/chat/completions", body):
        wait_until(lambda: gateway.status("full")["running"])
        assert gateway.chat("full").headers["x-shunter-model"] == "spare"


def test_a_created_models_prompt_is_not_lost_to_its_bases_fallback(gateway):
    gateway.ollama.create("pirate", from_="basic-fallback", system="Arr.")
    assert gateway.chat("pirate", script=only_on("first", failing())).status_code == 500


def test_the_breaker_opens_after_failures_and_closes_after_a_success(gateway):
    def failovers():
        return gateway.http.get("/shunter/requests").json()["requests"][0].get("failovers", 0)

    def is_skipped():
        assert gateway.say("flaky", script=only_on("first", failing())) == "ok"
        return not failovers()

    assert not is_skipped()
    wait_until(is_skipped)
    wait_until(lambda: gateway.chat("flaky").headers["x-shunter-model"] == "flaky")
    assert gateway.status("flaky")["state"] == "ready"


def both_ready(gateway, model="pair"):
    return [each["state"] for each in gateway.status(model)["replicas"]] == ["ready"] * 2


def test_conversations_spread_and_each_returns_to_its_replica(gateway):
    wait_until(lambda: both_ready(gateway))
    system = {"role": "system", "content": "The same for all."}
    conversations = [[system, {"role": "user", "content": f"Topic {n}"}] for n in range(8)]
    pids = [set() for _ in conversations]
    for number in random.Random(1).sample(list(range(8)) * 5, 40):
        reply = gateway.say("pair", messages=conversations[number], script=STATE)
        pids[number].add(json.loads(reply)["pid"])
        conversations[number] += [
            {"role": "assistant", "content": reply},
            {"role": "user", "content": "On"},
        ]
    assert [len(each) for each in pids] == [1] * 8
    assert len(set.union(*pids)) == 2


def test_an_overloaded_replica_loses_its_conversation(gateway, tmp_path):
    wait_until(lambda: both_ready(gateway))
    with ThreadPoolExecutor(12) as pool, gate(tmp_path) as (held, release):
        replies = pool.map(lambda _: gateway.say("pair", "Same", script=[held, *STATE]), range(12))
        wait_until(lambda: gateway.status("pair")["running"] == 12)
        release()
        assert len({json.loads(reply)["pid"] for reply in replies}) == 2


def test_a_killed_replica_costs_no_new_request_and_comes_back(gateway):
    wait_until(lambda: both_ready(gateway))
    os.kill(gateway.state("pair")["pid"], signal.SIGKILL)
    assert {gateway.say("pair") for _ in range(10)} == {"ok"}
    wait_until(lambda: both_ready(gateway))


def test_replicas_that_were_unloaded_all_come_back_with_use(gateway):
    gateway.say("twins")
    gateway.ollama.generate("twins", keep_alive=0)
    wait_until(lambda: gateway.say("twins") and both_ready(gateway, "twins"))


def test_a_fallback_may_lead_to_replicas_that_have_all_been_tried(gateway):
    response = gateway.chat("twice", script=[failing()])
    assert response.status_code == 500
    assert "a scripted EngineFailure" in response.text


def test_health_checks_notice_a_server_going_down_and_coming_back(tmp_path):
    ports, upstream = [free_port(), free_port()], {"models": {"m": INLINE}}
    replicas = [{"url": f"http://127.0.0.1:{port}/v1"} for port in ports]
    model = {"engine": "openai", "model": "m", "replicas": replicas, "options": {"timeout": 30}}
    every = {"engine": "openai", "model": "*", "options": replicas[1], "fallbacks": ["far"]}
    models = {"far": model | {"preload": True}, "every": every}
    frequent_checks = {
        "shunter_gateway.pool.health._CHECK_INTERVAL_SECONDS": 0.3,
        "shunter_gateway.server.lifecycle.supervisor._TICK_SECONDS": 0.1,
    }
    folders = [tmp_path / name for name in "abc"]
    for folder in folders:
        folder.mkdir()
    with (
        serving(folders[0], upstream, "--port", ports[0]),
        serving(folders[2], {"models": models}, constants=frequent_checks) as gateway,
    ):
        wait_until(lambda: "far#2 failed its health check" in gateway.log)
        assert {gateway.say("far", str(n)) for n in range(4)} == {"ok"}
        with serving(folders[1], upstream, "--port", ports[1]) as second:
            wait_until(lambda: both_ready(gateway, "far"))
            assert {gateway.say("far", f"new {n}") for n in range(4)} == {"ok"}
            wait_until(lambda: "/v1/chat/completions" in second.log)
            assert gateway.chat("m").headers["x-shunter-model"] == "m"
        gateway.http.get("/v1/models")  # a listing that fails
        assert gateway.chat("m").headers["x-shunter-model"] == "far"
        assert {gateway.say("far", f"new {n}") for n in range(4)} == {"ok"}


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        ("{engine: ollama, fallbacks: [typo]}", "There is no model 'typo'"),
        ("{engine: ollama, fallbacks: [M]}", "cannot be its own fallback"),
        (
            "{engine: ollama, replicas: [{url: 'http://a'}, {urll: b}]}",
            "replicas.1.urll: There is no such key",
        ),
        ("{engine: ollama, replicas: 0}", "replicas: Expected `int` >= 1"),
        ("{engine: ollama, memory: 16}", "such as 16GiB"),
        ("{engine: ollama, resources: {gpus: 1}}", "need `placement: ray`"),
    ],
)
def test_an_error_in_the_routing_config_points_at_its_line(tmp_path, model, problem):
    (tmp_path / "shunter.yaml").write_text(f"models:\n  m: {model}\n")
    error = run_shunter(tmp_path, "check").stderr
    assert "shunter.yaml:2" in error, error
    assert problem in error, error


def test_affinity_follows_rewritten_endings_and_raw_prompts_but_no_other_salt():
    def conversation(*texts, **more):
        messages = (Message(role="user", parts=(Text(text=text),)) for text in texts)
        return prefix_hashes(ChatRequest(messages=tuple(messages), **more))

    def raw(text):
        return prefix_hashes(ChatRequest(prompt=RawPrompt(content=text)))

    affinity = PrefixAffinity()
    affinity.record(conversation("a", "b", "reminder"), 1)
    affinity.record(conversation("a", "c"), 2)
    affinity.record(raw("x" * 2000), 3)
    assert affinity.lookup(conversation("a", "b", "d", "e")) == 1
    assert affinity.lookup(raw("x" * 2000 + "more")) == 3
    assert affinity.lookup(conversation("a", "b", cache_salt="s")) is None
