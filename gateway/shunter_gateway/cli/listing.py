"""`shunter engines`."""

import logging
import textwrap
from typing import Any

import msgspec

from shunter_gateway import capabilities
from shunter_gateway.hosting.loading import why_unavailable
from shunter_gateway.plugins import Registry


def print_engines() -> None:
    logging.getLogger("shunter.plugins").setLevel(logging.ERROR)  # broken ones are listed below
    registry = Registry()
    for name, plugin in registry.plugins.items():
        provider = plugin.provider
        reason = why_unavailable(provider)
        print(f"{name} ({plugin.package})")
        _print_row("status", f"unavailable: {reason}" if reason else "available")
        _print_row("options", _option_names(provider.Options))
        _print_row(
            "capabilities",
            ", ".join(
                sorted(
                    capabilities.with_prompting(
                        provider.capabilities, None, capabilities.PromptStyle()
                    )
                )
            ),
        )
        print()
    for name, reason in registry.broken.items():
        print(name)
        _print_row("status", f"unavailable: {reason}")
        print()


def _option_names(options: Any) -> str:
    if isinstance(options, type) and issubclass(options, msgspec.Struct):
        return ", ".join(options.__struct_encode_fields__)
    return "any: the engine checks them"


def _print_row(label: str, text: str) -> None:
    start = f"  {label:<14}"
    print(
        textwrap.fill(text or "none", 100, initial_indent=start, subsequent_indent=" " * len(start))
    )
