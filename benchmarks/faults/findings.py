"""What a part of the run reports."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    target: str
    figure: str
    met: bool
    evidence: tuple[str, ...] = ()
    """What to look at, if it is missed."""


def none_of(subject: str, offenders: Iterable[object], among: int | None = None) -> Finding:
    """None among none is a miss."""
    found = list(map(str, offenders))
    figure = f"{len(found):,}" + ("" if among is None else f" of {among:,}")
    commonest = tuple(f"{n}× {text}" for text, n in Counter(found).most_common(10))
    return Finding(subject, "0", figure, not found and among != 0, commonest)


def some_of_each(subject: str, counts: Mapping[str, int], due: Iterable[str]) -> Finding:
    figure = ", ".join(f"{counts.get(name, 0):,} {name}" for name in dict.fromkeys([*due, *counts]))
    return Finding(subject, "some of each", figure, all(map(counts.get, due)))


def table(findings: Iterable[Finding]) -> str:
    rows = ["| | Target | Figure | |", "|---|---|---|---|"]
    notes = []
    for each in findings:
        verdict = "met" if each.met else "MISSED"
        rows.append(f"| {each.subject} | {each.target} | {each.figure} | {verdict} |")
        notes += [f"{each.subject}: {line}" for line in each.evidence if not each.met]
    return "\n".join([*rows, *([""] if notes else []), *notes])
