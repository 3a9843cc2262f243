"""Runs the depth benchmark: `python -m benchmarks.depth --llama-server PROGRAM MODEL.gguf`."""

import argparse
import asyncio
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.depth import entrants, report
from benchmarks.depth.bandwidth import bytes_per_token, read_bandwidth
from benchmarks.depth.comparison import Comparer
from benchmarks.depth.entrants import Entrant
from benchmarks.depth.report import Results
from benchmarks.depth.rows import ROWS, Prompts
from benchmarks.speed import servers
from shunter_engines.common.cpu import usable_cores


def main() -> None:
    args = _parser().parse_args()
    instructions = " ".join(sorted(servers.shared_instructions(args.llama_server)))
    print(f"{args.model.name}, {args.threads} threads, {instructions}", flush=True)
    bandwidth = read_bandwidth(args.threads)
    with tempfile.TemporaryDirectory() as store, tempfile.TemporaryDirectory() as home:
        prompts = Prompts(args.depth, args.repeats, args.seed)
        comparer = Comparer(entrants.shunter(args, {}), Path(home), prompts)
        peers = _compare(comparer, entrants.peers(args, Path(store)), args.rows)
        variants = _compare(comparer, entrants.variants(args), args.rows)
    print(report.rates_table({**peers, **variants}, comparer.memory), end="\n\n")
    print(report.ratios_table(peers), end="\n\n")
    print(f"Shunter's private memory reached {comparer.memory['Shunter'] >> 20} MiB.")
    if rates := [own["one"].ours for own in peers.values() if "one" in own]:
        size = bytes_per_token(args.model, args.depth)
        print(f"A token reads {size / 1e9:.2f} GB, and memory gives {bandwidth / 1e9:.1f} GB/s.")
        print(f"Shunter's one reply reaches {median(rates) * size / bandwidth:.0%} of that limit.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Compare speeds on one long prompt.")
    add = parser.add_argument
    add("model", type=servers.existing_file, help="a GGUF file")
    add("--llama-server", type=servers.existing_file, required=True, metavar="PROGRAM")
    add("--ollama", type=servers.existing_file, metavar="PROGRAM")
    add("--ik-server", type=servers.existing_file, metavar="PROGRAM", help="ik_llama.cpp's")
    add("--untuned", action="store_true", help="run llama-server with its default flags only")
    add("--depth", type=int, default=8000, help="of the prompt, in tokens")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--repeats", type=int, default=3)
    add("--threads", type=int, default=usable_cores())
    add("--seed", type=int, default=0)
    add("--options", type=json.loads, default={}, metavar="JSON", help="for Shunter's model")
    variant = "other options, with which Shunter is compared with itself"
    add("--variant", type=json.loads, action="append", default=[], metavar="JSON", help=variant)
    return parser


def _compare(comparer: Comparer, others: Iterable[Entrant], wanted: list[str]) -> Results:
    return {
        other.server.name: asyncio.run(comparer.compare(other._replace(rows=rows)))
        for other in others
        if (rows := [row for row in other.rows if row in wanted])
    }


if __name__ == "__main__":
    main()
