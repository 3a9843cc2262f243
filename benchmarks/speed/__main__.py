"""Runs the speed benchmark: `python -m benchmarks.speed --llama-server PROGRAM MODEL.gguf`."""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from benchmarks.speed import report, servers
from benchmarks.speed.report import Result, Rounds
from benchmarks.speed.servers import Server
from benchmarks.speed.workloads import WORKLOADS, Workload, warm_client
from shunter_engines.common.cpu import usable_cores


def main() -> None:
    args = _parser().parse_args()
    if args.gpu:
        hardware = servers.gpu_of(args.llama_server)
    else:
        hardware = " ".join(sorted(servers.shared_instructions(args.llama_server)))
    results: dict[str, Rounds] = {}
    with tempfile.TemporaryDirectory() as store:
        for key in args.workloads:
            workload = WORKLOADS[key]
            main_servers, others = _servers(args, workload, Path(store))
            rounds = results[workload.title] = {s.name: [] for s in (*main_servers, *others)}
            for number in range(args.rounds):
                turn = [*main_servers, *(others if number < args.other_rounds else ())]
                # The order alternates, so that a drift in the machine's speed favours nobody.
                for server in turn[:: -1 if number % 2 else 1]:
                    result = _measure(server, workload, f"{key} {args.seed + number}")
                    rounds[server.name].append(result)
                    print(key, server.name, result, file=sys.stderr, flush=True)
    print(f"{args.model.name}, {args.threads} threads, {hardware}")
    print(report.table(results), report.plot(results), sep="\n\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Compare Shunter's speed with its peers'.")
    add = parser.add_argument
    add("model", type=servers.existing_file, help="a GGUF file")
    add("--llama-server", type=servers.existing_file, required=True, metavar="PROGRAM")
    add("--ollama", type=servers.existing_file, metavar="PROGRAM")
    add("--python-server", action="store_true", help="also llama-cpp-python's own server")
    add("--threads", type=int, default=usable_cores())
    add("--rounds", type=int, default=3)
    add("--other-rounds", type=int, default=1, help="those that the last two peers join")
    add("--seed", type=int, default=0, help="of the first round's prompts")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--flags", action="append", help="for llama-server, to try in place of the two usual sets")
    add("--options", type=json.loads, default={}, metavar="JSON", help="for Shunter's model")
    add("--gpu", action="store_true", help="require a GPU of both, in place of equal CPU builds")
    return parser


def _servers(
    args: argparse.Namespace, workload: Workload, store: Path
) -> tuple[list[Server], list[Server]]:
    common = (args.model, args.threads)
    flag_sets = {"llama-server": "", "llama-server, tuned": workload.tuned_flags}
    if args.flags:
        flag_sets = {flags: flags for flags in args.flags}
    peers = [servers.llama_server(n, args.llama_server, *common, f) for n, f in flag_sets.items()]
    others: list[Server] = [servers.Ollama(args.ollama, *common, store)] if args.ollama else []
    if args.python_server:
        others.append(servers.PythonServer(*common))
    return [servers.shunter(*common, args.options, on_gpu=args.gpu), *peers], others


def _measure(server: Server, workload: Workload, seed: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        if workload.restarts and server.has_disk_cache:
            with server.running(Path(folder)) as (url, _):
                asyncio.run(_run(server, url, workload, seed))
        with server.running(Path(folder)) as (url, process):
            seconds, tokens = asyncio.run(_run(server, url, workload, seed))
            memory = servers.peak_memory(process) if sys.platform == "linux" else 0
    return Result(seconds, tokens, memory, seconds / tokens if workload.per_token else seconds)


async def _run(server: Server, url: str, workload: Workload, seed: str) -> tuple[float, int]:
    async with warm_client(url, server.schema_field, 1200) as client:
        began = time.perf_counter()
        await workload.run(client, Random(seed))
        return time.perf_counter() - began, client.tokens


if __name__ == "__main__":
    main()
