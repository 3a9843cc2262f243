"""What happens to a request between any API and any engine."""

from shunter_gateway.pipeline.generation import Generation

__all__ = ["Generation"]
