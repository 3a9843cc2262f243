"""Two gateways with one Valkey, and a model of each sort."""

import contextlib
from pathlib import Path

from benchmarks.faults.roster import Roster
from benchmarks.faults.stage import FALLBACKS, KEYS, Json, Remotes, Server, real_model
from tests.support.ray_cluster import Cluster
from tests.support.valkey import running_valkey

RIVALS = ("east", "west")
"""The budget has room for one of them."""


class Team:
    def __init__(self, stack: contextlib.ExitStack, folder: Path, cluster: Cluster | None) -> None:
        self.roster, self.cluster = Roster(folder), cluster
        self.valkey = stack.enter_context(running_valkey(folder))
        self.remotes = Remotes(stack, folder, self.roster)
        env = cluster.environment if cluster else None
        self.gateways = [Server(stack, folder / name, self.config(), env) for name in "ab"]
        self.urls = [gateway.url for gateway in self.gateways]

    def config(self, edition: int = 0, *, queue: int = 512, broken: bool = False) -> Json:
        scripted = self.roster.model
        kept = {
            "steady": scripted("steady", broken=broken) | {"queue": queue},
            "pair": scripted("pair", edition) | {"replicas": 2},
            "fragile": scripted("fragile") | {"fallbacks": FALLBACKS["fragile"]},
            "narrow": scripted("narrow") | {"concurrency": 1, "queue": 2},
            "real": real_model(),
        }
        models = {name: model | {"preload": True, "memory": "1GiB"} for name, model in kept.items()}
        models |= {name: scripted(name) | {"memory": "2GiB"} for name in RIVALS}
        models["remote"] = self.remotes.model | {"preload": True}
        if self.cluster:
            on_ray = {"placement": "ray", "replicas": 2, "preload": True}
            models["ray"] = scripted("ray", edition) | on_ray
        return {"models": models, "keys": KEYS, "memory": "8GiB", "state": self.valkey.url}
