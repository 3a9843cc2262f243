"""These tests run the matrix kernel on ggml's threads, beside ggml's own kernels."""

import platform
from dataclasses import replace

import numpy as np
import pytest

from tests.engines.llamacpp.kernels.matmul_cases import Type, assert_right, by_ggml, random_case

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel is for x86")


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_with_the_reference(kernels, seed):
    case = random_case(seed)
    assert_right(case, by_ggml(case, kernels))


@pytest.mark.parametrize("seed", range(18))
def test_a_token_gets_the_same_bits_alone_on_one_thread(kernels, seed):
    case = random_case(seed)
    alone = replace(case, inputs=case.inputs[-1:], threads=1)
    assert np.array_equal(by_ggml(alone, kernels)[0], by_ggml(case, kernels)[-1])


def test_sequences_in_slices_of_their_own_are_one_step(kernels):
    case = random_case(0)
    inputs = np.random.default_rng(0).standard_normal((6, case.inputs.shape[1]), np.float32)
    case = replace(case, inputs=inputs)
    assert_right(case, by_ggml(case, kernels, from_tokens=6, slices=3))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_an_overflow_in_one_token_does_not_reach_the_others(kernels, poison):
    case = random_case(0)
    case = replace(case, inputs=np.ones((4, case.inputs.shape[1]), np.float32))
    clean = by_ggml(case, kernels)
    case.inputs[1] = poison
    assert np.array_equal(by_ggml(case, kernels)[[0, 2, 3]], clean[[0, 2, 3]])


def test_what_it_does_not_cover_or_was_not_chosen_for_is_left_to_ggml(kernels):
    case = random_case(0)
    case = replace(case, inputs=case.inputs[:1])
    assert by_ggml(case, kernels, from_tokens=2) is None
    for change in (
        {"matrix": case.matrix[:40]},
        {"inputs": case.inputs.repeat(513, 0)},
        {"kind": Type.Q4_0},  # which takes as many bytes as Q4_K
    ):
        assert by_ggml(replace(case, **change), kernels) is None
