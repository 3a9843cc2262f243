from pathlib import Path

import pytest
from shunter_transformers import Options, TransformersProvider

from shunter import ModelSpec
from shunter.testing import Conformance


class TestTransformers(Conformance):
    engine = TransformersProvider

    @pytest.fixture(scope="class")
    @classmethod
    def spec(cls, tmp_path_factory):
        return ModelSpec(
            model="HuggingFaceTB/SmolLM2-135M-Instruct",
            options=Options(threads=1),
            context=256,
            config_dir=Path.cwd(),
            folder=tmp_path_factory.mktemp("model"),
        )
