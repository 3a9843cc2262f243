"""Lists the servers that the depth benchmark runs, and the flags that suit each row."""

import argparse
import json
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.depth.rows import ROWS
from benchmarks.speed import servers
from benchmarks.speed.servers import Server
from benchmarks.speed.workloads import NGRAM_FLAGS

DEFAULT_PEER = "llama-server"
_PLAIN = "--flash-attn off --parallel 1"
_TUNED = {
    "--no-repack --flash-attn on --parallel 1": ("read",),
    f"--no-repack {_PLAIN} {NGRAM_FLAGS}": ("read", "code"),
    f"{_PLAIN} {NGRAM_FLAGS}": ("one", "code"),
    _PLAIN: ("one", "cached"),
    "--flash-attn off --parallel 4 --kv-unified": ("four",),
    "--threads 1": ("busy",),
}
_IK_NGRAM = "--spec-type ngram-simple:ngram_size_n=3,ngram_size_m=15,n_max=15"
# It gets one slot: its slots share no cells, and it reads the prompt again for several of them.
_IK = {
    "": ("read", "one"),
    "--run-time-repack": ("one", "cached", "four"),
    f"--run-time-repack {_IK_NGRAM}": ("one", "code"),
    "--run-time-repack --threads 1": ("busy",),
}


class Entrant(NamedTuple):
    """Pairs a server with the rows that it runs."""

    server: Server
    rows: Collection[str] = tuple(ROWS)
    has_choices: bool = True
    saved: Path | None = None
    """Where one program keeps its reading of the prompt, to restore it under other flags."""


def shunter(args: argparse.Namespace, options: dict[str, Any]) -> Entrant:
    options = args.options | options
    server = servers.shunter(args.model, args.threads, options, on_gpu=False, context=_cells(args))
    return Entrant(server)


def variants(args: argparse.Namespace) -> Iterator[Entrant]:
    for options in args.variant:
        server = shunter(args, options).server
        server.name += f" {json.dumps(options)}"
        yield Entrant(server, ("read", "one", "four", "code"))


def peers(args: argparse.Namespace, store: Path) -> Iterator[Entrant]:
    common, context = (args.model, args.threads), _cells(args)
    saving = f"--slot-save-path {store}/"
    for flags, rows in _IK.items() if args.ik_server else ():
        name = f"ik_llama.cpp {flags}".strip()
        flags += f" --jinja {saving}"
        server = servers.llama_server(name, args.ik_server, *common, flags, context)
        yield Entrant(server, rows, has_choices=False, saved=store / "ik")
    for flags, rows in {**({} if args.untuned else _TUNED), "": tuple(ROWS)}.items():
        name = f"{DEFAULT_PEER} {flags}".strip()
        # Without flash attention the cache has another layout.
        saved = store / "plain" if "--flash-attn off" in flags else None
        flags += f" {saving}" if saved else ""
        server = servers.llama_server(name, args.llama_server, *common, flags, context)
        yield Entrant(server, rows, saved=saved)
    if args.ollama:
        rows = tuple(row for row in ROWS if row != "cached")  # it caches only one conversation
        yield Entrant(servers.Ollama(args.ollama, *common, store, context), rows, has_choices=False)


def _cells(args: argparse.Namespace) -> int:
    """Size the KV cache at about twice the prompt, which leaves room for other conversations."""
    depth: int = args.depth
    return 2048 * math.ceil(depth / 1000)
