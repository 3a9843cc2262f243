"""Safetensors to GGUF, without torch. Only `writer` and `converter` import anything heavy."""
