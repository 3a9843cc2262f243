"""GGUFs from the hub: which files, and what an unreliable network does to them."""

import json
import shutil
import signal
import socket
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from shunter import EngineFailure
from shunter_engines.common.weights import download
from shunter_engines.llamacpp import weights
from shunter_engines.llamacpp.weights.mtp import ASSISTANT
from shunter_engines.llamacpp.weights.remote_header import read_remote_model
from tests.engines.llamacpp.weights.samples import write_gguf
from tests.support.fake_hub import COMMIT
from tests.support.tiny_mtp import tiny_assistant

MODEL, FILE = "org/repo:Q4_K_M", "m-Q4_K_M.gguf"


@pytest.fixture
def data(hub, tmp_path):
    [file] = write_gguf(tmp_path / "original.gguf", values=2**18)
    hub.repos["org/repo"] = {FILE: file.read_bytes(), "README.md": b"A model."}
    return file.read_bytes()


def content(files):
    [file] = files
    return file.read_bytes()


def test_a_download_shows_progress_and_happens_once(models, hub, data):
    assert models.locate(MODEL) is None
    files = models.prepare(MODEL)
    assert content(files) == data
    counts = [(p.done, p.total) for p in models.progress if p.step == f"downloading {FILE}"]
    assert (counts[0], counts[-1]) == ((0, len(data)), (len(data), len(data)))
    hub.status = 500
    assert models.prepare(MODEL) == models.locate("org/repo:q4_k_m") == files
    assert hub.downloads == [(FILE, 0)]
    assert not (models.folder / "work").exists()


def test_a_mirror_that_serves_only_branches_is_downloaded_from(models, hub, data):
    hub.revisions = ("main",)
    assert content(models.prepare(MODEL)) == data


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("org/repo", FILE),
        ("org/repo:latest", FILE),
        (" org/repo: q8_0 ", "m-Q8_0.gguf"),
        ("org/repo:F16", "m.f16.gguf"),
        ("org/repo:Q2_K", "m-Q2_K.gguf"),
        ("org/repo:UD-Q8_0", "m-UD-Q8_0.gguf"),
        ("org/repo:m-BF16.gguf", "m-BF16.gguf"),
        ("hf.co/org/repo:Q8_0", "m-Q8_0.gguf"),
        (f"https://huggingface.co/org/repo/resolve/{COMMIT}/m-BF16.gguf?download=1", "m-BF16.gguf"),
    ],
)
def test_a_tag_picks_one_file(models, hub, data, model, wanted):
    others = ["m-Q8_0", "m-UD-Q8_0", "m.f16", "m-BF16", "m-Q2_K", "m-Q2_K_L"]
    hub.repos["org/repo"] |= {f"{name}.gguf": data for name in others}
    assert [file.name for file in models.prepare(model)] == [wanted]
    assert hub.downloads == [(wanted, 0)]


def test_splits_in_a_subfolder_arrive_together_or_not_at_all(models, hub, tmp_path):
    parts = {p.name: p.read_bytes() for p in write_gguf(tmp_path / FILE, parts=3)}
    hub.repos["org/repo"] = {f"Q4_K_M/{name}": data for name, data in parts.items()}
    hub.faults = [None, None, 403]
    assert "HTTP 403" in models.error_of(MODEL)
    assert [(p.name, p.read_bytes()) for p in models.prepare(MODEL)] == list(parts.items())
    assert len(hub.downloads) == 4


def test_a_repository_without_the_model_says_what_it_has(models, hub, data):
    hub.repos["org/repo"] |= {"mmproj-F16.gguf": data, "m-Q8_0-00001-of-00002.gguf": data}
    assert "has no 'F16'. Its tags are Q4_K_M, Q8_0." in models.error_of("org/repo:F16")
    assert "lacks a part of the model: m-Q8_0-00002-of" in models.error_of("org/repo:Q8_0")
    hub.repos["org/repo"] = {"pytorch_model.bin": b"0"}
    assert "Use a GGUF repository" in models.error_of("org/repo")
    assert not hub.downloads


def test_another_process_resumes_after_a_kill(models, hub, data):
    hub.faults = ["stall"]
    assert models.start(MODEL, killed_at="downloading").wait() == -signal.SIGKILL
    assert models.locate(MODEL) is None
    assert not models.published_files()
    assert models.start(MODEL).wait() == 0
    assert content(models.locate(MODEL)) == data
    [_, (_, resumed_at)] = hub.downloads
    assert 0 < resumed_at <= len(data) // 2


def test_two_processes_download_once(models, hub, data):
    assert [process.wait() for process in (models.start(MODEL), models.start(MODEL))] == [0, 0]
    assert content(models.locate(MODEL)) == data
    assert hub.downloads == [(FILE, 0)]


@pytest.mark.parametrize("faults", [["drop"] * 6, [503, 429], ["drop", "no range"]], ids=str)
def test_transient_faults_are_retried(models, hub, data, faults):
    hub.faults = list(faults)
    assert content(models.prepare(MODEL)) == data
    assert not hub.faults


def test_a_file_that_changed_on_the_hub_is_not_resumed(models, hub, data):
    hub.faults = ["drop", *[503] * 4]
    assert "HTTP 503" in models.error_of(MODEL)
    hub.repos["org/repo"][FILE] = changed = data[:1000] + b"new!" + data[1004:]
    assert content(models.prepare(MODEL)) == changed


def test_a_wrong_checksum_discards_the_download(models, hub, data):
    hub.faults = ["corrupt"]
    assert f"{FILE} does not match the hub's checksum" in models.error_of(MODEL)
    assert content(models.prepare(MODEL)) == data


def test_a_file_that_is_broken_on_the_hub_is_not_published(models, hub, data):
    hub.repos["org/repo"][FILE] = data[:-100]
    assert "not a valid GGUF" in models.error_of(MODEL)


@pytest.mark.parametrize(
    ("status", "way_out"),
    [(401, "HF_TOKEN"), (403, "request access"), (404, "spelling"), (500, "try again")],
)
def test_a_refusal_names_the_status_and_a_way_out(models, hub, status, way_out):
    hub.status = status
    message = models.error_of(MODEL)
    assert all(part in message for part in ("org/repo", f"HTTP {status}", way_out))


def test_a_gated_model_needs_the_token(models, hub, data, monkeypatch):
    hub.token = "hf_example"
    assert "HF_TOKEN" in models.error_of(MODEL)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert content(models.prepare(MODEL)) == data


def test_an_unreachable_hub_is_named(models, hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", url := f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert f"Cannot get org/repo from {url}" in models.error_of(MODEL)


@pytest.mark.parametrize("intact", [True, False])
def test_an_intact_copy_in_the_hub_cache_saves_the_download(models, hub, data, tmp_path, intact):
    (snapshot := tmp_path / "hub-cache/models--org--repo/snapshots" / COMMIT).mkdir(parents=True)
    (snapshot / FILE).write_bytes(data if intact else data[::-1])
    files = models.prepare(MODEL)
    shutil.rmtree(snapshot)
    assert content(files) == data
    assert len(hub.downloads) == (0 if intact else 1)


def test_too_little_disk_is_found_before_the_download(models, hub, data, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Not enough disk space" in models.error_of(MODEL)
    assert not hub.downloads


@pytest.mark.parametrize("name", [FILE, "record.json"])
def test_a_damaged_store_is_prepared_again(models, data, name):
    [file] = models.prepare(MODEL)
    file.with_name(name).write_bytes(b'{"form')
    assert models.locate(MODEL) is None
    assert content(models.prepare(MODEL)) == data


def test_a_record_of_a_newer_version_is_left_alone(models, data):
    [file] = models.prepare(MODEL)
    record = file.with_name("record.json")
    record.write_text(newer := json.dumps({"format": 2, "files": []}))
    for action in (models.locate, models.prepare):
        with pytest.raises(EngineFailure, match=r"newer Shunter \(format 2.*Upgrade"):
            action(MODEL)
    assert (record.read_text(), file.read_bytes()) == (newer, data)


@pytest.mark.parametrize("head", ["mtp-m.gguf", "eagle3-m-Q4_K_M.gguf", "MTP/m-MTP-Q4_K_M.gguf"])
def test_a_draft_head_is_not_the_model_and_does_not_hide_the_projector(models, hub, data, head):
    hub.repos["org/repo"] = dict.fromkeys([head, "m-UD-Q4_K_XL.gguf", "mmproj-F16.gguf"], data)
    assert [file.name for file in models.prepare("org/repo")] == ["m-UD-Q4_K_XL.gguf"]
    assert models.projector("org/repo").name == "mmproj-F16.gguf"


def test_an_assistant_is_downloaded_as_a_draft_model_by_its_name(models, hub, data, tmp_path):
    assistant = tiny_assistant(tmp_path / "assistant.gguf").read_bytes()
    hub.repos["org/repo"] = {"MTP/m.gguf": assistant, "m-Q4_K_M.gguf": data, "mmproj.gguf": data}
    spec = models.spec("org/repo:MTP/m.gguf")
    assert read_remote_model(spec, draft=True).header.metadata["general.architecture"] == ASSISTANT
    weights.prepare(spec, models.progress.append, 1, draft=True)
    assert content(weights.locate(spec, draft=True)) == assistant
    assert weights.projector(spec) is None


def test_a_model_with_mtp_in_its_name_is_a_model(models, hub, data):
    hub.repos["org/repo"] = {"m-MTP-Q4_K_M.gguf": data}
    assert content(models.prepare(MODEL)) == data


def test_splits_in_upper_case_get_the_names_that_llama_cpp_looks_for(models, hub, tmp_path):
    parts = write_gguf(tmp_path / FILE, parts=2)
    hub.repos["org/repo"] = {part.name.upper(): part.read_bytes() for part in parts}
    names = [file.name for file in models.prepare(MODEL)]
    assert names == ["M-Q4_K_M-00001-of-00002.gguf", "M-Q4_K_M-00002-of-00002.gguf"]


@pytest.mark.parametrize("faults", ["faults", "listing_faults"])
@pytest.mark.parametrize("header", [{"Retry-After": "200"}, {"RateLimit": '"api";r=0;t=200'}])
def test_a_rate_limit_is_waited_out(models, hub, data, monkeypatch, faults, header):
    waits = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=waits.append))
    setattr(hub, faults, [429])
    hub.fault_headers = header
    assert content(models.prepare(MODEL)) == data
    assert waits == [200]
    assert "waiting 200 s for the hub's rate limit" in [update.step for update in models.progress]


def test_a_rate_limit_of_hours_is_an_error(models, hub, data):
    hub.faults, hub.fault_headers = [429], {"Retry-After": "7200"}
    assert "HTTP 429" in models.error_of(MODEL)


@pytest.mark.parametrize("model", [MODEL, "org/repo"])
def test_without_the_hub_its_cache_is_used(models, hub, data, tmp_path, monkeypatch, model):
    cache = tmp_path / "hub-cache/models--org--repo"
    for folder in ("blobs", "refs", f"snapshots/{COMMIT}"):
        (cache / folder).mkdir(parents=True)
    (cache / "blobs/1").write_bytes(data)
    (cache / "refs/main").write_text(COMMIT)
    (cache / "snapshots" / COMMIT / FILE).symlink_to("../../blobs/1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "Cannot get org/repo" in models.error_of("org/repo:Q8_0")
    assert content(models.prepare(model)) == data
    assert not hub.downloads


@pytest.mark.parametrize(("status", "field"), [(403, "model"), (404, "model"), (500, None)])
def test_only_a_refusal_blames_the_name(models, hub, status, field):
    hub.status = status
    with pytest.raises(EngineFailure) as caught:
        models.prepare(MODEL)
    assert caught.value.field == field
