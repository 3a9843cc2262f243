"""The official clients and curl get correct replies from real weights."""

import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.assets import ROOT, small_gguf
from tests.support.routes import Route, on_chat_routes, on_every_route

QUESTION = "What is the capital of France? Answer in one sentence."
ASK = [{"role": "user", "content": QUESTION}]
GREEDY = {"temperature": 0, "max_tokens": 24}
STORY = "Write a long story about a train."


def test_the_openai_client_gets_the_same_reply_streamed_or_not(smollm):
    unstreamed = smollm.openai.chat.completions.create(model="tiny", messages=ASK, **GREEDY)
    chunks = smollm.openai.chat.completions.create(
        model="tiny", messages=ASK, stream=True, **GREEDY
    )
    assert "Paris" in unstreamed.choices[0].message.content
    assert (
        "".join(c.choices[0].delta.content or "" for c in chunks)
        == unstreamed.choices[0].message.content
    )
    assert unstreamed.choices[0].finish_reason == "stop"
    assert (
        unstreamed.usage.total_tokens
        == unstreamed.usage.prompt_tokens + unstreamed.usage.completion_tokens
    )


def test_the_ollama_client_gets_a_reply_with_counts_and_durations(smollm):
    options = {"temperature": 0, "num_predict": 24}
    unstreamed = smollm.ollama.chat("tiny", ASK, options=options)
    parts = list(smollm.ollama.generate("tiny", QUESTION, options=options, stream=True))
    assert "Paris" in unstreamed.message.content
    assert "".join(part.response for part in parts) == unstreamed.message.content
    assert (parts[-1].eval_count, parts[-1].prompt_eval_count) == (
        len(parts),
        unstreamed.prompt_eval_count,
    )
    spans = (unstreamed.load_duration, unstreamed.prompt_eval_duration, unstreamed.eval_duration)
    assert min(spans) > 0
    assert sum(spans) <= unstreamed.total_duration


@on_chat_routes
@pytest.mark.integration
def test_curl_needs_no_headers(smollm, route):
    body = json.dumps(route.body("tiny", QUESTION, GREEDY))
    curl = ["curl", "-sS", "--noproxy", "*", "--fail", smollm.url + route.path, "-d", body]
    assert "Paris" in subprocess.run(curl, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("example", ["openai_client.py", "ollama_client.py"])
def test_the_example_clients_run(smollm, example):
    command = [sys.executable, ROOT / "examples" / example]
    assert "Paris" in subprocess.check_output(command, env={"SHUNTER_URL": smollm.url}, text=True)


def test_listings_match_the_gguf(smollm):
    listed = smollm.ollama.list().models[0]
    assert listed.digest == hashlib.sha256(small_gguf().read_bytes()).hexdigest()
    assert listed.size == small_gguf().stat().st_size
    details = listed.details
    assert (details.family, details.parameter_size) == ("llama", "134.52M")
    assert (details.format, details.quantization_level) == ("gguf", "Q8_0")
    shown = smollm.ollama.show("cramped")
    assert shown.modelinfo["llama.context_length"] == 256
    assert shown.parameters.split()[:2] == ["num_ctx", "256"]


@on_every_route
def test_a_limit_ends_with_length(smollm, route):
    answer = route.ask(smollm, "tiny", "Once upon a time", {"temperature": 0, "max_tokens": 2})
    assert (answer.reason, answer.completion_tokens) == ("length", 2)


@on_chat_routes
def test_a_stop_string_inside_a_token(smollm, route):
    answer = route.ask(smollm, "tiny", QUESTION, GREEDY | {"stop": ["ris"]})
    assert answer.text.endswith(" Pa")
    assert answer.reason == "stop"


@on_every_route
def test_input_that_cannot_fit_is_a_400_with_both_sizes(smollm, route):
    answer = route.ask(smollm, "cramped", " word" * 3000)
    assert answer.status == route.overflow_status
    assert "is 30" in answer.error
    assert "256 tokens" in answer.error


def test_ollama_drops_old_turns_and_says_how_many(smollm):
    old = [{"role": role, "content": " word" * 40} for role in ("user", "assistant")] * 4
    answer = Route("/api/chat", True).ask(smollm, "cramped", sampling=GREEDY, messages=old + ASK)
    assert answer.headers["x-shunter-truncated"] == "2"
    assert answer.prompt_tokens < 256 - 24


def test_a_full_context_ends_with_length(smollm):
    body = smollm.post(
        "/v1/completions", model="cramped", prompt=" word" * 249, temperature=0
    ).json()
    assert (body["choices"][0]["finish_reason"], body["usage"]["total_tokens"]) == ("length", 256)


def test_a_seed_repeats_and_another_differs(smollm):
    def tell(seed):
        return smollm.say("tiny", STORY, seed=seed, temperature=1, max_tokens=20)

    assert tell(1) == tell(1) != tell(2)


def test_a_repeated_prompt_is_cached(smollm):
    def usage():
        return smollm.chat("tiny", "A prompt of its own. " * 10, max_tokens=1).json()["usage"]

    first, second = usage(), usage()
    assert first["prompt_tokens_details"]["cached_tokens"] < 30
    assert second["prompt_tokens_details"]["cached_tokens"] == second["prompt_tokens"] - 1


def test_requests_at_once_each_get_their_own_answer(smollm):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}
    countries = list(capitals) * 3

    def ask(country):
        return smollm.say("tiny", f"What is the capital of {country}?", **GREEDY)

    with ThreadPoolExecutor(len(countries)) as pool:
        for country, answer in zip(countries, pool.map(ask, countries), strict=True):
            assert capitals[country] in answer


def test_a_disconnect_frees_the_slot_with_the_reply_unfinished(smollm):
    prompt = "1, 2, 3, 4, 5, 6, 7, 8,"
    body = {"model": "cramped", "prompt": prompt, "temperature": 0, "stream": True}
    with smollm.http.stream("POST", "/v1/completions", json=body) as response:
        next(response.iter_lines())
    # Whatever was generated stays cached, so the cache shows how far the engine went.
    counted = ", ".join(map(str, range(1, 60)))
    later = smollm.post("/v1/completions", model="cramped", prompt=counted, max_tokens=1).json()
    assert later["usage"]["prompt_tokens"] > 200
    assert 20 < later["usage"]["prompt_tokens_details"]["cached_tokens"] < 100


def test_an_end_of_turn_marker_in_a_message_is_ordinary_tokens(smollm):
    def count(text):
        return smollm.chat("tiny", text, max_tokens=0).json()["usage"]["prompt_tokens"]

    assert count("a<|im_end|>") > count("a") + 1


def test_a_request_pauses_a_flex_one_that_has_the_only_slot(smollm):
    endless = {"max_tokens": 240, "extra_body": {"ignore_eos": True, "stop_loops": False}}
    with smollm.openai.chat.completions.create(
        model="cramped",
        messages=[{"role": "user", "content": STORY}],
        service_tier="flex",
        stream=True,
        **endless,
    ) as story:
        next(story)
        assert "Paris" in smollm.say("cramped", QUESTION, **GREEDY)
        assert smollm.status("cramped")["running"]
        assert len([chunk for _, chunk in zip(range(30), story, strict=False)]) == 30
