"""Runs the depth benchmark: `python -m benchmarks.depth --llama-server PROGRAM MODEL.gguf`."""

import argparse
import asyncio
import json
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from benchmarks.depth.bandwidth import bytes_per_token, read_bandwidth
from benchmarks.depth.entrants import DEFAULT_PEER, Entrant, entrants
from benchmarks.depth.rows import ROWS, Rows, Settings
from benchmarks.speed import servers
from benchmarks.speed.workloads import Client
from shunter_engines.common.cpu import usable_cores


def main() -> None:
    args = _parser().parse_args()
    instructions = " ".join(sorted(servers.shared_instructions(args.llama_server)))
    settings, rates, memory = Settings(args.depth, args.repeats, args.seed), {}, {}
    bandwidth = read_bandwidth(args.threads)
    with tempfile.TemporaryDirectory() as store:
        for entrant in entrants(args, Path(store)):
            if not (rows := [row for row in entrant.rows if row in args.rows]):
                continue
            name = entrant.server.name
            with tempfile.TemporaryDirectory() as home, entrant.server.running(Path(home)) as at:
                run = _run(entrant._replace(rows=rows), *at, settings)
                rates[name], memory[name] = asyncio.run(run)
            print(name, rates[name], f"{memory[name] >> 20} MiB", file=sys.stderr, flush=True)
    print(f"{args.model.name}, {args.threads} threads, {instructions}")
    print(_rates_table(rates, memory), _ratios_table(rates), sep="\n\n")
    if one := rates["Shunter"].get("one"):
        size = bytes_per_token(args.model, args.depth)
        print(f"\nA token reads {size / 1e9:.2f} GB, and memory gives {bandwidth / 1e9:.1f} GB/s.")
        print(f"Shunter's one reply reaches {one * size / bandwidth:.0%} of that limit.")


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
    return parser


async def _run(
    entrant: Entrant, url: str, process: psutil.Process, settings: Settings
) -> tuple[dict[str, float], int]:
    """Return the rates, and the most private memory that was seen meanwhile."""
    peak = 0
    fresh = httpx.Limits(max_keepalive_connections=0)  # llama-server closes one after a stream
    async with httpx.AsyncClient(base_url=url, timeout=3600, trust_env=False, limits=fresh) as http:
        client = Client(http, entrant.server.schema_field)
        await client.chat([{"role": "user", "content": "Hi"}], 4)  # this loads the weights
        rows = Rows(client, settings, has_choices=entrant.has_choices)
        measuring = asyncio.create_task(rows.measure(entrant.rows, entrant.saved))
        while not measuring.done():
            await asyncio.wait([measuring], timeout=0.5)
            peak = max(peak, servers.private_memory(process))
        return measuring.result(), peak


def _rates_table(rates: dict[str, dict[str, float]], memory: dict[str, int]) -> str:
    lines = [("Tokens a second", *ROWS, "Private MiB")]
    for name, own in rates.items():
        cells = (f"{own[row]:.1f}" if row in own else "" for row in ROWS)
        lines.append((name, *cells, str(memory[name] >> 20)))
    return _table(lines)


def _ratios_table(rates: dict[str, dict[str, float]]) -> str:
    (_, ours), *peers = rates.items()
    lines = [("Workload", "Against default llama-server", "Against the fastest peer", "Which is")]
    for row in filter(ours.__contains__, ROWS):
        best, name = max((own.get(row, 0), name) for name, own in peers)
        default = rates[DEFAULT_PEER][row]
        lines.append((ROWS[row], f"{ours[row] / default:.2f}×", f"{ours[row] / best:.2f}×", name))
    return _table(lines)


def _table(lines: list[tuple[str, ...]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])


if __name__ == "__main__":
    main()
