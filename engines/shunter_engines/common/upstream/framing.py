"""Splits a streamed response into records, from NDJSON or from server-sent events.

Lines are split as bytes, because `str.splitlines` would also split at U+2028.
"""

from codecs import BOM_UTF8

MAX_RECORD_BYTES = 64 * 2**20


class LineReader:
    """Splits a byte stream into its non-empty lines, which are the records of NDJSON."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[str]:
        """Return the records that `data` completes."""
        if not data:
            return []
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and not data.endswith((b"\r", b"\n")) else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        records = []
        for line in lines:
            whole = self._read_line(line.removeprefix(BOM_UTF8))
            if whole and (record := whole.decode(errors="replace").strip()):
                records.append(record)
        self._partial += rest
        if len(self._partial) > MAX_RECORD_BYTES:
            raise ValueError(f"a line of over {MAX_RECORD_BYTES >> 20} MiB")
        return records

    def end(self) -> list[str]:
        """Return the last record, if its line break never came."""
        return self.feed(b"\n\n\n")

    def _read_line(self, line: bytes) -> bytes | bytearray:
        return line


class SseReader(LineReader):
    """Splits a stream of server-sent events into the data of each event."""

    def __init__(self) -> None:
        super().__init__()
        self._data = bytearray()

    def _read_line(self, line: bytes) -> bytes | bytearray:
        if not line:
            data, self._data = self._data, bytearray()
            return data
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
            if len(self._data) > MAX_RECORD_BYTES:
                raise ValueError(f"an event of over {MAX_RECORD_BYTES >> 20} MiB")
        elif field == b"error":  # an older llama-server
            return b'{"error": %s}' % value
        return b""
