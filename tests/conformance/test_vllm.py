import pytest

from shunter import ModelSpec
from shunter.testing import Conformance
from shunter_engines.vllm.provider import VllmProvider
from tests.support.assets import ROOT, SMALL_MODEL


@pytest.mark.vllm
class TestVllm(Conformance):
    engine = VllmProvider

    @pytest.fixture(scope="class")
    @classmethod
    def spec(cls):
        options = {"enforce_eager": True, "max_num_batched_tokens": 512}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
            patch.setenv("VLLM_HOST_IP", "127.0.0.1")
            patch.setenv("TORCHDYNAMO_DISABLE", "1")  # or the sampler is compiled on first use
            yield ModelSpec(
                model=SMALL_MODEL, options=options, context=256, config_dir=ROOT, folder=ROOT
            )
