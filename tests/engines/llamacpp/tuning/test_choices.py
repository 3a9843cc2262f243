"""These tests give the engine timings, and look at what it chooses from them."""

import logging
import platform

import numpy as np
import pytest
from msgspec.structs import replace

from shunter import Placement
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.tuning import attention, choices
from shunter_engines.llamacpp.tuning.steps import choose_steps
from shunter_engines.llamacpp.weights.header import read_header
from tests.support.tiny_gguf import byte_vocabulary, random_gguf, tiny_gguf

ON_CPU = Placement(context=256, layers=2, cpu_bytes=0)
SIZES = (1, 4, 16, 32, 64)
KERNEL_WINS = {n: {"kernel": 7 + n, "file": 20 + 2 * n, "repacked": 9 + 3 * n} for n in SIZES}
KERNEL_WINS_LATE = {n: ways | {"kernel": 15 + n} for n, ways in KERNEL_WINS.items()}
FILE_WINS_LAST = KERNEL_WINS | {64: KERNEL_WINS[64] | {"file": 71}}
NO_KERNEL = {n: {"file": 20 + n, "repacked": 8 + 2 * n} for n in SIZES}
ATTENTION = {1: {"kernel": 1, "flash": 9, "plain": 3}, 64: {"kernel": 1, "flash": 2, "plain": 2}}


@pytest.fixture(scope="module")
def k_quants(tmp_path_factory):
    """A model that is just wide enough for Q4_K. Its 259 rows of logits are Q6_K."""
    folder, width = tmp_path_factory.mktemp("k-quants"), 256
    keys = {
        "llama.context_length": 256,
        "llama.block_count": 1,
        "llama.embedding_length": width,
        "llama.feed_forward_length": width,
        "llama.attention.head_count": 4,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"blk.0.{name}.weight": (width, width) for name in matrices}
    shapes |= {f"{name}_norm.weight": (width,) for name in ("output", "blk.0.attn", "blk.0.ffn")}
    shapes["token_embd.weight"] = (259, width)
    floats = random_gguf(folder / "floats.gguf", "llama", keys | byte_vocabulary(), shapes)
    binding.quantize(floats, folder / "model.gguf", "Q4_K_M", 1)
    return folder / "model.gguf"


@pytest.fixture
def choose(monkeypatch, k_quants):
    def choose(q4=KERNEL_WINS, attends=ATTENTION, placement=ON_CPU, fits=True, **options):
        def remembered(name, kernels, measure):
            times = attends if "attention" in name else q4
            missing = ["repacked"] * ("Q6_K" in name) + ["kernel"] * (not kernels)
            return {
                n: {way: seconds for way, seconds in ways.items() if way not in missing}
                for n, ways in times.items()
            }

        monkeypatch.setattr(choices, "remembered", remembered)
        monkeypatch.setattr(binding, "has_accelerator", lambda: False)
        return choices.Choices([k_quants], Options(**options), placement, may_be_plain=fits)

    return choose


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "kernel"),
        ({"attention_kernel": False}, "plain"),
        ({"attention_kernel": False, "flash_attention": True}, "flash"),
        ({"attention_kernel": False, "kv_type": "q8_0"}, "flash"),
        ({"attention_kernel": False, "fits": False}, "flash"),
        ({"attention_kernel": False, "placement": replace(ON_CPU, gpu_layers=1)}, "flash"),
        ({"flash_attention": False}, "plain"),
        ({"attends": {n: ways | {"kernel": 50} for n, ways in ATTENTION.items()}}, "plain"),
        ({"attends": {n: {"kernel": 1.1, "flash": 1, "plain": 1} for n in ATTENTION}}, "kernel"),
    ],
)
def test_attention_takes_the_fastest_way_that_is_allowed(choose, given, expected):
    assert choose(**given).attention == expected


def test_without_a_compiler_the_best_stock_way_is_used(choose, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    chosen = choose()
    assert (chosen.attention, chosen.layouts.repack, chosen.create_hook(1)) == ("plain", True, None)
    assert "there is no C compiler `no-such-compiler`" in caplog.text


@pytest.mark.parametrize(
    ("given", "said", "unsaid"),
    [
        ({}, ["Q4_K uses Shunter's kernel from a step of 1;", "no weights are repacked"], ["MiB"]),
        (
            {"q4": KERNEL_WINS_LATE},
            ["Q4_K uses Shunter's kernel from a step of 4", "MiB"],
            ["no w"],
        ),
        ({"q4": KERNEL_WINS_LATE, "both_layouts": False}, ["Q6_K"], ["Q4_K", "MiB", "no weights"]),
        ({"q4": FILE_WINS_LAST}, ["Q4_K uses the file's layout"], ["no weights"]),
        ({"q4": NO_KERNEL}, ["Q4_K uses the file's layout from a step of 16", "MiB"], ["Q6_K"]),
        ({"matmul_kernel": False}, ["Q4_K uses the file's layout"], ["kernel from", "no weights"]),
        ({"placement": replace(ON_CPU, gpu_layers=1)}, ["Q6_K"], ["Q4_K", "no weights"]),
        ({"placement": replace(ON_CPU, gpu_layers=2)}, [], ["CPU"]),
        ({"prefill_chunk": 7}, ["has 7 tokens"], []),
    ],
)
def test_the_log_says_what_was_chosen(choose, caplog, given, said, unsaid):
    caplog.set_level(logging.INFO)
    choose(**given).create_hook(1)
    assert [words for words in said + unsaid if words in caplog.text] == said


def logits(file, chosen, steps):
    model = binding.Model(file, repack=chosen.layouts.repack)
    sizes = {"cells": 256, "slots": 1, "batch": 64, "extra_outputs": 40}
    context, rows = binding.Context(model, **sizes, threads=2, hook=chosen.create_hook(2)), []
    for start in range(0, 40, steps):
        assert context.decode([(0, start, range(3 + start, 3 + start + steps), steps)])
        rows += [context.logits(row).copy() for row in range(steps)]
    context.close()
    return np.array(rows)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the matrix kernel is for x86")
@pytest.mark.parametrize("q4", [KERNEL_WINS, KERNEL_WINS_LATE])
def test_a_model_computes_the_same_with_the_kernel_whether_or_not_it_is_repacked(
    choose, k_quants, q4
):
    stock = logits(k_quants, choose(matmul_kernel=False, both_layouts=False), 40)
    own = logits(k_quants, choose(q4), 40)
    np.testing.assert_allclose(own, stock, atol=0.05 * stock.std())
    assert not np.array_equal(own, stock)
    # Only the output layer is left to llama.cpp, whose rounding depends on the step's size.
    np.testing.assert_allclose(own, logits(k_quants, choose(), 1), atol=1e-5)


@pytest.mark.parametrize(
    ("fixed", "expected"), [(7, (64, 0.12)), (3, (32, 0.25)), (0, (16, 0.35)), (900, (128, 0.1))]
)
def test_steps_are_longer_where_reading_the_weights_costs_more(fixed, expected):
    assert choose_steps(ON_CPU, {n: {"file": fixed + n} for n in SIZES}) == expected


@pytest.mark.parametrize(
    ("kind", "metadata", "expected"),
    [
        ("plain", {}, (2, 2, 32, 32)),
        ("hybrid", {}, (2, 2, 32, 32)),
        ("recurrent", {}, None),
        ("mla", {}, None),
        ("plain", {"llama.attention.head_count_kv": 3}, None),
        ("plain", {"llama.attention.key_length": 2**31}, None),
        ("plain", {"llama.attention.head_count": "many"}, None),
    ],
)
def test_only_ordinary_heads_are_timed(tmp_path, kind, metadata, expected):
    header = read_header([tiny_gguf(tmp_path / "model.gguf", kind, metadata)])
    assert attention.read_heads(header) == expected


def test_the_kernel_is_not_timed_for_heads_that_it_does_not_cover():
    kernels = binding.Kernels(choices.compiled_library())
    ways = [
        list(attention.time_attention(attention.Heads(2, 1, n, n), kernels)[1]) for n in (32, 6)
    ]
    assert ways == [["kernel", "flash", "plain"], ["flash", "plain"]]
