"""Models that a manifest describes: Shunter's own store, and an Ollama's, which is only read."""

from shunter_gateway.models.store.manifests import Store, Stored
from shunter_gateway.models.store.ollama_store import OllamaStore
from shunter_gateway.models.store.shelf import Shelf

__all__ = ["OllamaStore", "Shelf", "Store", "Stored"]
