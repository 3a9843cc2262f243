"""Logging, set up alike in the gateway and in its workers."""

import logging
import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class _OneLine(logging.Formatter):
    """Escapes control characters, so that a client's text cannot forge a line or move a cursor."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = super().formatMessage(record)
        return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], line)


def configure(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    # Libraries stay quiet even at debug level: theirs logs URLs and headers, keys included.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("shunter").setLevel(level)
