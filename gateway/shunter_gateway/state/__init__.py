"""What outlasts a request: stored responses, and each key's use of its rate limits."""

from pathlib import Path

from shunter_gateway.config import Config
from shunter_gateway.state.sqlite import ResponseStore


class State:
    def __init__(self, config: Config, home: Path) -> None:
        self.responses = ResponseStore(home, config.responses)

    async def close(self) -> None:
        await self.responses.close()
