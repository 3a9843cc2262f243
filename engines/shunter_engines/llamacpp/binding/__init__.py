"""A thin layer over llama.cpp's C API: the only package that touches ctypes."""

from shunter_engines.llamacpp.binding.context import Context
from shunter_engines.llamacpp.binding.library import has_gpu, quantize, system_info
from shunter_engines.llamacpp.binding.model import Model
from shunter_engines.llamacpp.binding.projector import ImagePiece, Projector
from shunter_engines.llamacpp.binding.sampler import Sampler

__all__ = [
    "Context",
    "ImagePiece",
    "Model",
    "Projector",
    "Sampler",
    "has_gpu",
    "quantize",
    "system_info",
]
