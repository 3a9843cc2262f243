"""Reads the header of a GGUF on the hub, by ranges of bytes, without downloading its weights."""

import io
from pathlib import Path
from typing import NamedTuple

import httpx
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from shunter import EngineFailure, ModelSpec
from shunter_engines.common.weights.download import RemoteFile
from shunter_engines.common.weights.hub import Repository
from shunter_engines.llamacpp.weights.header import Header, join_splits, parse_split
from shunter_engines.llamacpp.weights.projectors import select_projector
from shunter_engines.llamacpp.weights.selection import PREFERRED_TAGS, select_gguf
from shunter_engines.llamacpp.weights.source import HubModel, parse_source

_RANGE_BYTES = 2**20  # a header with a large vocabulary has about ten of these
_TIMEOUT = 60


class RemoteModel(NamedTuple):
    """What a download would bring."""

    header: Header
    projector_size: int


def read_remote_model(spec: ModelSpec, *, draft: bool = False) -> RemoteModel:
    source = parse_source(spec.model, spec.config_dir, draft=draft)
    if isinstance(source, HubModel):
        repository = Repository(source.repo, source.revision, spec.folder, lambda _: None)
        files = repository.files
        if names := select_gguf(files, source.tag, source.repo, PREFERRED_TAGS, draft=draft):
            try:
                header = _read_header([files[name] for name in names])
            except httpx.HTTPError as error:
                raise repository.failure(error) from error
            projector = select_projector(names[0], files, one_source=True)
            return RemoteModel(header, files[projector].size if projector else 0)
    raise EngineFailure(
        f"{spec.model} has no GGUF until it is converted. Run `shunter pull` first, or name a "
        "GGUF repository."
    )


def _read_header(files: list[RemoteFile]) -> Header:
    # httpx drops Authorization when a redirect leaves the origin, as the hub's to its CDN does.
    headers = build_hf_headers(library_name="shunter") | {"Accept-Encoding": "identity"}
    splits = []
    with httpx.Client(headers=headers, follow_redirects=True, timeout=_TIMEOUT) as client:
        for file in files:
            stream = io.BufferedReader(_RangeReader(client, file), _RANGE_BYTES)
            splits.append(parse_split(Path(file.name), stream, file.size))
    return join_splits(splits)


class _RangeReader(io.RawIOBase):
    def __init__(self, client: httpx.Client, file: RemoteFile) -> None:
        self._client, self._file, self._position = client, file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._file.size)[whence] + offset
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        start, end = self._position, min(self._position + len(buffer), self._file.size)
        data = self._fetch(start, end) if start < end else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, end: int) -> bytes:
        wanted = {"Range": f"bytes={start}-{end - 1}"}
        with self._client.stream("GET", self._file.url, headers=wanted) as response:
            response.raise_for_status()
            # A mirror that knows no ranges sends the file from its beginning.
            skip = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else start
            data = bytearray()
            for block in response.iter_bytes():
                data += block
                if len(data) >= skip + end - start:
                    break
        return bytes(data[skip : skip + end - start])
