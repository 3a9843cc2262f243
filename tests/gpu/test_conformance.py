"""The llama.cpp engine passes the plugin conformance suite with all layers on the device."""

import gc

import pytest

from shunter.testing import Conformance
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.provider import LlamaCppProvider
from tests.support.assets import small_gguf
from tests.support.token_engine import spec_of

pytestmark = pytest.mark.gpu


class TestOnTheDevice(Conformance):
    engine = LlamaCppProvider

    @pytest.fixture(scope="class")
    @classmethod
    def spec(cls, card):
        return spec_of(small_gguf(), context=256, slots=4, gpu_layers=99, **card)


def test_the_closed_engines_leave_no_model_on_the_device(card):
    """This is last, as pytest holds the last test's engine until after the device has gone."""
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is binding.Model]
