"""An engine is replaced again and again, and no request may notice."""

import contextlib
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.faults import jobs
from benchmarks.faults.findings import Finding, none_of, some_of_each
from benchmarks.faults.roster import Roster
from benchmarks.faults.stage import Json, Server
from benchmarks.faults.traffic import WHOLE, Job, Traffic
from tests.support.gateway import wait_until
from tests.support.routes import ROUTES

_CLIENTS = 8
_WAYS = {
    "by SIGHUP beside the old engine": (True, True),
    "by the file in its place": (False, False),
    "by the file beside it": (False, True),
    "by SIGHUP in its place": (True, False),
}
_CRAMPED = "does not fit in memory twice"


def run(folder: Path, seed: int, *, reloads: int) -> list[Finding]:
    roster, done = Roster(folder), Counter[str]()

    def config(edition: int, *, roomy: bool) -> Json:
        model = roster.model("one", edition) | {"memory": "2GiB"}
        return {"models": {"one": model}, "memory": "4GiB" if roomy else "3GiB"}

    def plan(rng: Random, _: int) -> Job:
        recital = jobs.short(rng)._replace(pause_ms=rng.choice((10, 50)))
        return jobs.recite("reply", gateway.url, rng.choice(ROUTES), "one", recital)

    def await_takeover(edition: int) -> None:
        """The new process is writing replies, and the old one is gone."""
        wanted = [(edition, True)]
        wait_until(lambda: [(m.edition, bool(m.running)) for m in roster.members()] == wanted)

    with contextlib.ExitStack() as stack:
        gateway, traffic = Server(stack, folder / "a", config(0, roomy=True)), Traffic(seed, plan)
        with traffic.flowing(_CLIENTS):
            await_takeover(0)
            for edition in range(1, reloads + 1):
                way = list(_WAYS)[(edition - 1) % len(_WAYS)]
                (by_signal, roomy), cramped = _WAYS[way], gateway.logged(_CRAMPED)
                (gateway.hang_up if by_signal else gateway.write)(config(edition, roomy=roomy))
                await_takeover(edition)
                done[way] += (gateway.logged(_CRAMPED) == cramped) == roomy
    failed = [each for each in traffic.outcomes if each.ending != WHOLE]
    ways = some_of_each("Engines replaced under load", done, _WAYS)
    return [
        ways._replace(target=str(reloads), met=ways.met and done.total() == reloads),
        none_of("Requests that failed meanwhile", failed, len(traffic.outcomes)),
    ]
