"""llguidance takes a grammar as Lark text or wrapped in JSON, but vLLM passes on only Lark."""

import json

from shunter import Unsupported


def as_lark(grammar: str) -> str:
    if not grammar.lstrip().startswith("{"):
        return grammar
    match json.loads(grammar):
        case {"grammars": [{"lark_grammar": str(lark)}]}:
            return lark
        case {"grammars": [{"json_schema": dict() | bool() as schema}]}:
            return f"start: %json {json.dumps(schema)}"
    raise Unsupported("vLLM takes one grammar for a reply, not several that refer to each other.")
