"""Prints the depth benchmark's results as Markdown tables."""

from collections.abc import Mapping

from benchmarks.depth.comparison import Result
from benchmarks.depth.entrants import DEFAULT_PEER
from benchmarks.depth.rows import ROWS

Results = Mapping[str, Mapping[str, Result]]  # by the other server's name, and then by row


def rates_table(results: Results, memory: Mapping[str, int]) -> str:
    lines = [("Medians: Shunter's rate / the other's, their ratio", *ROWS, "Its private MiB")]
    for name, own in results.items():
        cells = {row: f"{r.ours:.1f} / {r.theirs:.1f}, {r.ratio:.2f}×" for row, r in own.items()}
        lines.append((name, *(cells.get(row, "") for row in ROWS), str(memory[name] >> 20)))
    return _table(lines)


def ratios_table(peers: Results) -> str:
    lines = [("Workload", "Against default llama-server", "Against the fastest peer", "Which is")]
    default = peers[DEFAULT_PEER]
    for row in filter(default.__contains__, ROWS):
        # Rates from different times do not compare, so the fastest is the one with the least ratio.
        least, name = min((own[row].ratio, name) for name, own in peers.items() if row in own)
        lines.append((ROWS[row], f"{default[row].ratio:.2f}×", f"{least:.2f}×", name))
    return _table(lines)


def _table(lines: list[tuple[str, ...]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([head, "|---" * len(lines[0]) + "|", *body])
