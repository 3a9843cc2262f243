"""A gateway places models on the device, and they reply as they do on the CPU."""

import json

import pytest

from tests.gpu.replies import assert_same_text, greedy, model, reference
from tests.support.assets import small_gguf
from tests.support.gateway import run_shunter, serving
from tests.support.tiny_gguf import tiny_gguf

pytestmark = pytest.mark.gpu
KINDS = ("window", "hybrid", "mla", "experts")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def gateway(folder, card):
    models = {
        "cpu": reference(small_gguf()),
        "all": model(small_gguf(), **card),
        "some": model(small_gguf(), gpu_layers=12, **card),
        "none": model(small_gguf(), gpu_layers=0, **card),
    }
    for kind in KINDS:
        path = tiny_gguf(folder / f"{kind}.gguf", kind)
        models |= {f"{kind}-cpu": reference(path), kind: model(path, **card)}
    models["left"] = model(folder / "experts.gguf", cpu_experts=True, **card)
    with serving(folder, {"models": models}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def on_the_cpu(gateway):
    return greedy(gateway, "cpu")[0]


@pytest.mark.parametrize(("name", "layers"), [("all", 31), ("some", 12), ("none", 0)])
def test_real_weights_reply_as_on_the_cpu(gateway, on_the_cpu, name, layers):
    reply, placement = greedy(gateway, name)
    assert placement["gpu_layers"] == layers
    assert placement["gpu_bytes"] >= layers * 3 * 2**20
    assert_same_text(reply, on_the_cpu)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_replies_as_on_the_cpu(gateway, kind):
    reply, placement = greedy(gateway, kind)
    assert placement["gpu_layers"] == placement["layers"]
    assert_same_text(reply, greedy(gateway, f"{kind}-cpu")[0])


def test_experts_that_are_left_behind_reply_as_on_the_cpu(gateway):
    reply, placement = greedy(gateway, "left")
    assert (placement["gpu_layers"], placement["cpu_experts"]) == (3, 2)
    assert_same_text(reply, greedy(gateway, "experts-cpu")[0])


@pytest.mark.parametrize(("name", "most"), [("all", 1.05), ("some", 1.1)])
def test_fit_foretells_the_load(gateway, folder, name, most):
    """A divided model's estimate has room for copies that only some backends make."""
    plan = json.loads(run_shunter(folder, "fit", name, "--json").stdout)
    _, real = greedy(gateway, name)
    assert plan["devices"] == real["devices"]
    assert 0.95 < plan["gpu_bytes"] / real["gpu_bytes"] < most


def test_the_log_and_ps_say_where_the_model_went(gateway, folder):
    gateway.say("some", max_tokens=1)
    [device] = gateway.status("some")["placement"]["devices"]
    where = f"some: 31 layers: 12 on {device}, 19 on the CPU"
    listing = run_shunter(folder, "ps", "--url", gateway.url).stderr
    greedy(gateway, "some")
    assert where in listing
    assert where in gateway.log


def test_a_budget_that_is_too_small_gives_a_partial_load(tmp_path, card, on_the_cpu):
    config = {"gpu_memory": "100MiB", "models": {"m": model(small_gguf(), **card)}}
    with serving(tmp_path, config) as gateway:
        reply, placement = greedy(gateway, "m")
    assert 0 < placement["gpu_layers"] < 31
    assert placement["gpu_bytes"] <= 100 * 2**20
    assert_same_text(reply, on_the_cpu)
