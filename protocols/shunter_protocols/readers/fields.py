"""Reads a JSON request body field by field, so that the fields that nothing read are known."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import msgspec

from shunter import InvalidRequest
from shunter_protocols.readers.limits import MAX_MESSAGES
from shunter_protocols.readers.values import convert, parse_json

_Object = dict[str, Any]
_Objects = list[_Object]


class Fields:
    """Wraps a JSON object whose fields are taken one by one, so that the unused ones are known.

    Null counts as absent, and a key's letter case does not matter, as in Ollama. Every error names
    the field by its path.
    """

    def __init__(self, values: dict[str, Any], path: str = "", label: str = "") -> None:
        self._given = values
        self._values = dict(values)
        self._spellings: dict[str, str] = {}  # of the keys that are given only with capitals
        for key, value in values.items():
            if value is None:
                del self._values[key]
            elif not key.islower() and key.lower() not in values:
                self._spellings[key.lower()] = key
        self._path = path
        self._label = label  # the path without list indexes
        self._taken: dict[str, Any] = {}
        self._children: dict[str, Fields | list[Fields]] = {}
        self._ignored: list[str] = []

    @classmethod
    def parse(cls, body: bytes) -> Self:
        values, was_repaired = parse_json(body)
        if not isinstance(values, dict):
            raise InvalidRequest("The request body must be a JSON object.")
        fields = cls(values)
        if was_repaired:
            fields.ignore("invalid_unicode")
        return fields

    def peek(self, key: str) -> Any:
        return self._values.get(self._spellings.get(key, key))

    def put(self, key: str, value: Any) -> None:
        """Give a field another value, for a reader to take."""
        self._values[self._spellings.get(key, key)] = value

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        if (value := self._values.pop(self._spellings.get(key, key), None)) is None:
            return default
        try:
            self._taken[key] = value = convert(value, kind)
        except msgspec.ValidationError as error:
            raise self.invalid(key, f"is invalid: {error}") from None
        return default if value is None else value

    def require(self, key: str, kind: Any) -> Any:
        if (value := self.take(key, kind)) is None:
            raise self.invalid(key, "is required")
        return value

    def take_word(self, key: str, meanings: Mapping[str, Any]) -> Any:
        """Take one of several words, in any letter case, and return the usual word for it."""
        if not (word := self.take(key, str, "").strip().lower()):
            self._taken[key] = None
            return None
        if word not in meanings:
            raise self.invalid(key, f"must be one of {', '.join(dict.fromkeys(meanings.values()))}")
        self._taken[key] = meanings[word]
        return meanings[word]

    def take_id(self, key: str) -> str | None:
        """Take an id, which some clients write as a number."""
        self._taken[key] = text = str(self.take(key, str | int, "")) or None
        return text

    def child(self, key: str) -> "Fields":
        """A nested object, which is empty if it is absent."""
        self._children[key] = child = self._nested(self.take(key, _Object, {}), key)
        return child

    def child_or_self(self, key: str) -> "Fields":
        """The object under `key`, for fields that some APIs nest there and others do not."""
        return self if self.peek(key) is None else self.child(key)

    def children(self, key: str) -> list["Fields"]:
        items = self.take(key, _Objects, [])
        if len(items) > MAX_MESSAGES:
            raise self.invalid(key, f"may hold at most {MAX_MESSAGES:,} entries")
        children = [self._nested(item, key, f"[{index}]") for index, item in enumerate(items)]
        self._children[key] = children
        return children

    def taken_children(self, key: str) -> list["Fields"]:
        """Return what `children` has returned for this key."""
        children = self._children.get(key)
        return children if isinstance(children, list) else []

    def take_rest(self) -> dict[str, Any]:
        rest, self._values = self._values, {}
        return rest

    def ignore(self, key: str) -> None:
        """Report a field as ignored although it was read."""
        self._ignored.append(key)

    def ignore_all(self, kind: str) -> None:
        """Pass over this whole object, and report it by its kind."""
        self.take_rest()
        self.ignore(kind[:100])

    def unused(self) -> tuple[str, ...]:
        """Return the names of the fields that were not taken, or were ignored, here and below."""
        return tuple(dict.fromkeys(self._unused()))

    def as_read(self) -> dict[str, Any]:
        """Return the object with each taken field in its usual spelling, and without nulls."""
        taken = dict(self._taken)
        for key, child in self._children.items():
            if taken.get(key) is not None:
                taken[key] = (
                    [*map(Fields.as_read, child)] if isinstance(child, list) else child.as_read()
                )
        others = {key: value for key, value in self._given.items() if key.lower() not in taken}
        return {key: value for key, value in (taken | others).items() if value is not None}

    def invalid(self, key: str, problem: str) -> InvalidRequest:
        return InvalidRequest(f"`{self._path}{key}` {problem}.", field=self._path + key)

    def _nested(self, values: dict[str, Any], key: str, index: str = "") -> "Fields":
        return Fields(values, f"{self._path}{key}{index}.", f"{self._label}{key}.")

    def _unused(self) -> Iterator[str]:
        for key in (*self._values, *self._ignored):
            yield self._label + key
        for child in self._children.values():
            for each in child if isinstance(child, list) else [child]:
                yield from each._unused()
