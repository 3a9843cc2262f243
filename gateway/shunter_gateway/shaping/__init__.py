"""Prompts made from Go templates, and replies trimmed as a model's config says.

Each model has a `Shaping`, as `model.entry.shaping`. A request passes through, in this order:

1. `Shaping.preface`.
2. `with_ollama_template` if it brings a template, or else `Shaping.completion` unless it is `raw`.
3. `Shaping.chat`, which the engine that a model leases applies by itself, so that old turns can
   still be dropped. `Shaping.narrow` has by then had the rest refused or reported.
4. `Shaping.reply`, once stop strings have been applied.
"""

from shunter_gateway.shaping.ollama import with_ollama_template
from shunter_gateway.shaping.shaping import Shaping

__all__ = ["Shaping", "with_ollama_template"]
