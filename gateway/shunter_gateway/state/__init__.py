"""What outlasts a request: stored responses, and each key's use of its rate limits."""

from pathlib import Path

from shunter_gateway.config import Config
from shunter_gateway.state.quotas import MemoryBuckets, Quotas
from shunter_gateway.state.sqlite import ResponseStore

__all__ = ["Quotas", "ResponseStore", "State"]


class State:
    def __init__(self, config: Config, home: Path) -> None:
        self.responses = ResponseStore(home, config.responses)
        self.quotas = Quotas(MemoryBuckets())

    def reconfigure(self, config: Config) -> None:
        """Where the state is kept does not change without a restart."""
        self.responses.bounds = config.responses

    async def close(self) -> None:
        await self.responses.close()
