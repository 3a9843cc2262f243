"""BERT's token types, which llama.cpp lacks: it reads every token as part of the first text."""

from collections.abc import Sequence
from pathlib import Path

import gguf
import numpy as np

from shunter import EngineFailure
from shunter_engines.llamacpp.binding.encoder import Rows
from shunter_engines.llamacpp.encoder.inputs import Input


class Segments:
    """Looks up the tokens' embeddings itself, and moves those of a second text to their type."""

    def __init__(self, files: Sequence[Path]) -> None:
        tensors = {t.name: t for file in files for t in gguf.GGUFReader(file).tensors}
        if (types := tensors.get("token_types.weight")) is None:
            raise EngineFailure(f"{files[0].name} counts two token types, but does not hold them.")
        first, second = gguf.dequantize(types.data[:2], types.tensor_type)
        self._shift = second - first
        words = tensors["token_embd.weight"]
        self._words, self._word_type = words.data, words.tensor_type

    def rows(self, inputs: Sequence[Input]) -> Rows:
        parts = []
        for each in inputs:
            rows = np.array(gguf.dequantize(self._words[each.tokens], self._word_type), np.float32)
            if each.second is not None:
                rows[each.second :] += self._shift
            parts.append(rows)
        return np.concatenate(parts)
