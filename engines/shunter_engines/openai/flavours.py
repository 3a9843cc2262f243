"""How servers that all call themselves OpenAI-compatible differ."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from shunter_engines.openai.options import Options

TOOLS = frozenset({"tools", "tool_choice", "parallel_tool_calls", "tool_history"})
_STANDARD = TOOLS | {
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "seed", "max_tokens"),
    *("stop", "prompt", "prompt_tokens", "suffix", "images", "name", "output_format"),
    *("thinking", "logprobs", "embed", "extra.logit_bias"),
}
_SELF_HOSTED = (_STANDARD - {"suffix"}) | {
    *("top_k", "min_p", "repeat_penalty", "reasoning_history"),
    *("extra.chat_template_kwargs", "extra.ignore_eos"),
}
_LLAMA_SAMPLERS = (
    *("typical_p", "top_n_sigma", "xtc_probability", "xtc_threshold", "dry_multiplier"),
    *("dry_base", "dry_allowed_length", "dry_penalty_last_n", "mirostat", "mirostat_tau"),
    "mirostat_eta",
)


class Flavour(Struct, frozen=True, kw_only=True):
    name: str
    capabilities: frozenset[str]
    field_names: Mapping[str, str]
    """Its names for the sampling settings that it does not call as Shunter does."""


_USUAL_NAMES = {"repeat_penalty": "repetition_penalty"}
STANDARD = Flavour(name="standard", capabilities=_STANDARD, field_names=_USUAL_NAMES)
OPENAI = Flavour(
    name="openai", capabilities=_STANDARD, field_names={"max_tokens": "max_completion_tokens"}
)
LLAMA_SERVER = Flavour(
    name="llama-server",
    capabilities=_SELF_HOSTED | {"repeat_last_n", *(f"extra.{n}" for n in _LLAMA_SAMPLERS)},
    field_names={},
)
VLLM = Flavour(
    name="vllm",
    capabilities=_SELF_HOSTED
    | {f"output_format.{kind}" for kind in ("regex", "choice", "grammar")}
    | {"extra.min_tokens", "extra.stop_token_ids", "extra.skip_special_tokens"},
    field_names=_USUAL_NAMES,
)
_BY_NAME = {flavour.name: flavour for flavour in (STANDARD, OPENAI, LLAMA_SERVER, VLLM)}
_BY_OWNER = {"llamacpp": LLAMA_SERVER, "vllm": VLLM}


def recognise(options: Options, owner: str | None = None) -> Flavour:
    """From the config, or else from the `owned_by` in the server's list of models."""
    if options.server:
        return _BY_NAME[options.server]
    for argument in options.command:
        if (program := Path(str(argument)).name) in (LLAMA_SERVER.name, VLLM.name):
            return _BY_NAME[program]
    host = urlsplit(options.address(1)).hostname or ""
    if host.endswith((".openai.com", ".openai.azure.com")):
        return OPENAI
    return _BY_OWNER.get(owner or "", STANDARD)
