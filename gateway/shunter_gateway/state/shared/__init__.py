"""State in Redis or Valkey. Each step is one Lua script, and so atomic and on one clock."""

from shunter_gateway.state.shared.buckets import SharedBuckets
from shunter_gateway.state.shared.responses import SharedResponses
from shunter_gateway.state.shared.server import Server

__all__ = ["Server", "SharedBuckets", "SharedResponses"]
