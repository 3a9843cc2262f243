"""Files named by their SHA-256. One appears under that name only when it is whole and checked."""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from shunter import EngineFailure, InvalidRequest
from shunter_gateway.models.digests import sha256_of

DIGEST = re.compile(r"^sha256:[0-9a-f]{64}\Z")
Parts = Sequence[tuple[str, str]]
"""The name and the digest of each file of a model that has several."""

_OURS = re.compile(r"(sha256|parts)-[0-9a-f]{64}(.*\.part)?")
_STALE_SECONDS = 7 * 24 * 3600
_POLL_SECONDS = 0.2


class Mismatch(InvalidRequest):
    pass


class Blobs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, digest: str) -> Path:
        if not DIGEST.match(digest):
            raise InvalidRequest(f"{digest[:100]!r} is no digest.")
        return self.folder / digest.replace(":", "-")

    def size(self, digest: str) -> int:
        """As much of it as is there."""
        paths = (self.path(digest), self.path(digest).with_suffix(".part"))
        return next((path.stat().st_size for path in paths if path.exists()), 0)

    def folder_of(self, parts: Parts) -> Path:
        return self.folder / f"parts-{hashlib.sha256(ascii(sorted(parts)).encode()).hexdigest()}"

    def link(self, parts: Parts) -> None:
        """Engines find the parts of a model by their names, so these get a folder of links."""
        if (target := self.folder_of(parts)).exists():
            return
        staged = Path(tempfile.mkdtemp(".part", target.name, self.folder))
        for name, digest in parts:
            (link := staged / name).parent.mkdir(exist_ok=True)
            link.symlink_to(os.path.relpath(self.path(digest), link.parent))
        try:
            staged.rename(target)
        except OSError:  # another process was first
            shutil.rmtree(staged)

    async def receive(self, digest: str, chunks: AsyncIterator[bytes]) -> bool:
        """Take an upload. False if the blob was there already."""

        async def write(file: BinaryIO) -> None:
            file.truncate(0)
            try:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
            except BaseException:
                Path(file.name).unlink()  # no client resumes an upload
                raise

        return await self.fill(digest, write)

    async def fill(self, digest: str, write: Callable[[BinaryIO], Awaitable[None]]) -> bool:
        """`write` appends to what an earlier attempt has left. Those who want one take turns."""
        whole = self.path(digest)
        partial = whole.with_suffix(".part")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            while not whole.exists():
                with partial.open("ab") as file:
                    if _claim(file, partial) and not whole.exists():
                        await write(file)
                        await _check(file, partial, digest)
                        partial.rename(whole)
                        return True
                await asyncio.sleep(_POLL_SECONDS)
        except OSError as error:
            raise EngineFailure(f"Cannot write to {self.folder}: {error.strerror}.") from None
        return False

    def stale(self) -> set[Path]:
        """What is so old that no pull or creation can still be waiting to use it."""
        paths = (path for path in self.folder.glob("*") if _OURS.fullmatch(path.name))
        found = set()
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                if path.lstat().st_mtime < time.time() - _STALE_SECONDS:
                    found.add(path)
        return found


def _claim(file: BinaryIO, path: Path) -> bool:
    """The system releases the lock of a process that is killed."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.seek(0, os.SEEK_END)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())  # or it has been renamed
    except (BlockingIOError, FileNotFoundError):
        return False


async def _check(file: BinaryIO, path: Path, digest: str) -> None:
    file.flush()
    await asyncio.to_thread(os.fsync, file.fileno())
    if (found := f"sha256:{await sha256_of([path])}") != digest:
        path.unlink()
        raise Mismatch(f"The digest does not match: {digest} was expected, and {found} came.")
