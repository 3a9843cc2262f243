"""docs/reference/request-fields.md is current, complete and true."""

import runpy
from pathlib import Path

import pytest

from shunter_gateway.pipeline.negotiation.plan import Support
from shunter_gateway.prompting import capabilities
from tests.support.field_samples import SAMPLES
from tests.support.field_table import ENGINES, PAGE, negotiated, page, support_for

FULL, PLAIN = ENGINES["llamacpp"]


def test_the_page_is_current():
    assert PAGE.read_text() == page(), "Run `make fields`."


def test_every_capability_that_a_request_can_need_has_a_row():
    needed = set()
    for sample in SAMPLES.values():
        needed |= negotiated(sample, *FULL).support.keys()
    not_fields = {"tokens", "grammar", "adapter", "embed", "rerank", "tokenize", "count"}
    not_fields.add("priority")  # it comes from the API key
    only_on_messages = {"cache_control"}  # the table covers OpenAI's and Ollama's APIs
    known = capabilities.KNOWN_CAPABILITIES
    speech = {name for name in known if name.startswith(("transcribe", "speak"))}
    assert known - needed == not_fields | only_on_messages | speech


def test_every_field_that_llama_cpp_honours_is_shown_at_work():
    covered = {
        label
        for file in Path(__file__).parent.glob("test_*.py")
        for test in runpy.run_path(str(file)).values()
        for label in getattr(test, "covers", ())
    }
    honoured = (Support.NATIVE, Support.EMULATED)
    assert covered == {label for label in SAMPLES if support_for(SAMPLES[label], *FULL) in honoured}


@pytest.mark.parametrize(
    "label",
    [label for label in SAMPLES if support_for(SAMPLES[label], *PLAIN) in ("refused", "ignored")],
)
def test_the_server_refuses_and_ignores_what_the_table_says(smollm, label):
    path, body = sample = SAMPLES[label]
    limit = {"options": {"num_predict": 1}} if path.startswith("/api/") else {"max_tokens": 1}
    response = smollm.post(path, model="tiny", **body | limit)
    if support_for(sample, *PLAIN) is Support.REFUSED:
        assert response.status_code == 400, response.text
        assert "x-shunter-ignored" not in response.headers
    else:
        assert response.status_code == 200, response.text
        assert "x-shunter-ignored" in response.headers
