"""Wraps llama.cpp's C API thinly. No other package calls it."""

from shunter_engines.llamacpp.binding.abort import Aborted
from shunter_engines.llamacpp.binding.context import Context
from shunter_engines.llamacpp.binding.devices import gpus, has_accelerator, holds_buffer
from shunter_engines.llamacpp.binding.graph import Graph, Tensor
from shunter_engines.llamacpp.binding.graph_hook import GraphHook, Kernels
from shunter_engines.llamacpp.binding.library import quantize, system_info
from shunter_engines.llamacpp.binding.log import allocations
from shunter_engines.llamacpp.binding.model import Model
from shunter_engines.llamacpp.binding.mtp import MtpContext
from shunter_engines.llamacpp.binding.projector import ImageChunk, Projector
from shunter_engines.llamacpp.binding.sampler import SamplerChain, is_greedy

__all__ = [
    "Aborted",
    "Context",
    "Graph",
    "GraphHook",
    "ImageChunk",
    "Kernels",
    "Model",
    "MtpContext",
    "Projector",
    "SamplerChain",
    "Tensor",
    "allocations",
    "gpus",
    "has_accelerator",
    "holds_buffer",
    "is_greedy",
    "quantize",
    "system_info",
]
