"""The responses that clients may come back to, in SQLite, bounded by age and size."""

import asyncio
import hashlib
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from shunter import ShunterError
from shunter_gateway.config import ResponsesConfig
from shunter_protocols.exchange import Json
from shunter_protocols.openai.responses import Earlier, Record
from shunter_protocols.wire import dump

T = TypeVar("T")

_VERSION = 1
# Each response lists its whole conversation, and an item's text is kept once for all of them.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS responses (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, stored REAL NOT NULL, json BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS contents (digest BLOB PRIMARY KEY, json BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS items (
    response INTEGER NOT NULL REFERENCES responses ON DELETE CASCADE,
    position INTEGER NOT NULL,
    is_output INTEGER NOT NULL,
    id TEXT NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (response, position)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS responses_by_age ON responses (stored);
CREATE INDEX IF NOT EXISTS items_by_id ON items (id);
CREATE INDEX IF NOT EXISTS items_by_digest ON items (digest);
CREATE TRIGGER IF NOT EXISTS drop_unused_content AFTER DELETE ON items
WHEN NOT EXISTS (SELECT 1 FROM items WHERE digest = old.digest)
BEGIN DELETE FROM contents WHERE digest = old.digest; END;
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SETTINGS = """
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4194304;
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
PRAGMA secure_delete = ON;
"""
_ITEMS = "SELECT id, json, is_output FROM items JOIN contents USING (digest)"
_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


class ResponseStore:
    """The file is opened on first use, and used on one thread of its own."""

    def __init__(self, home: Path, bounds: ResponsesConfig) -> None:
        self._path = home / "responses.sqlite"
        self.bounds = bounds
        self._thread = ThreadPoolExecutor(1, "responses")
        self._connection: sqlite3.Connection | None = None

    @property
    def enabled(self) -> bool:
        return bool(self.bounds.days and self.bounds.max_mib)

    async def put(self, record: Record) -> None:
        await self._run(lambda db: _put(db, record, self.bounds.max_mib * 2**20))

    async def get(self, response_id: str) -> Record | None:
        return await self._run(lambda db: _get(db, response_id))

    async def delete(self, response_id: str) -> bool:
        return await self._run(lambda db: _delete(db, response_id))

    async def recall(self, previous_id: str | None, item_ids: Sequence[str]) -> Earlier:
        def look_up(db: sqlite3.Connection) -> Earlier:
            items = {each: item for each in set(item_ids) if (item := _find_item(db, each))}
            return Earlier(previous=_get(db, previous_id) if previous_id else None, items=items)

        return await self._run(look_up) if previous_id or item_ids else Earlier()

    async def close(self) -> None:
        def close() -> None:
            if connection := self._connection:
                self._connection = None
                connection.close()

        await asyncio.wrap_future(self._thread.submit(close))

    async def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def in_a_transaction() -> T:
            try:
                db = self._connection = self._connection or self._open()
                with db:
                    oldest = time.time() - self.bounds.days * 86400
                    db.execute("DELETE FROM responses WHERE stored < ?", [oldest])
                    return work(db)
            except (sqlite3.Error, OSError) as error:
                raise ShunterError(f"The store {self._path} cannot be used: {error}.") from None

        return await asyncio.wrap_future(self._thread.submit(in_a_transaction))

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch(0o600)  # SQLite gives its other files the same permissions
        db = sqlite3.connect(self._path, timeout=10, isolation_level="IMMEDIATE")
        try:
            [version] = db.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise sqlite3.DatabaseError("it is from a newer Shunter")
            db.executescript(_SETTINGS if version else _SCHEMA + _SETTINGS)
        except sqlite3.Error:
            db.close()
            raise
        return db


def _put(db: sqlite3.Connection, record: Record, most_bytes: float) -> None:
    row = (record.response["id"], time.time(), dump(record.response))
    number = db.execute("INSERT INTO responses VALUES (NULL, ?, ?, ?)", row).lastrowid
    for position, item in enumerate((*record.inputs, *record.outputs)):
        content = dump({key: value for key, value in item.items() if key != "id"})
        digest = hashlib.sha256(content).digest()
        db.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, content))
        place = (number, position, position >= len(record.inputs), item["id"], digest)
        db.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?)", place)
    while db.execute(_USED_BYTES).fetchone()[0] > most_bytes:
        [oldest] = db.execute("SELECT min(number) FROM responses").fetchone()
        if oldest == number:  # the transaction is undone, so the others stay
            raise ShunterError("It is larger than `responses.max_mib` allows.")
        db.execute("DELETE FROM responses WHERE number = ?", [oldest])


def _delete(db: sqlite3.Connection, response_id: str) -> bool:
    existed = db.execute("DELETE FROM responses WHERE id = ?", [response_id]).rowcount > 0
    db.commit()
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or the log would still hold its text
    return existed


def _get(db: sqlite3.Connection, response_id: str) -> Record | None:
    found = db.execute("SELECT number, json FROM responses WHERE id = ?", [response_id]).fetchone()
    if not found:
        return None
    rows = db.execute(f"{_ITEMS} WHERE response = ? ORDER BY position", found[:1]).fetchall()
    return Record(
        response=msgspec.json.decode(found[1]),
        inputs=[_item(row) for row in rows if not row[2]],
        outputs=[_item(row) for row in rows if row[2]],
    )


def _find_item(db: sqlite3.Connection, item_id: str) -> Json | None:
    """The first that had this id, since a client may give its own items any."""
    row = db.execute(f"{_ITEMS} WHERE id = ? ORDER BY response LIMIT 1", [item_id]).fetchone()
    return _item(row) if row else None


def _item(row: tuple[str, bytes, int]) -> Json:
    return {"id": row[0], **msgspec.json.decode(row[1])}
