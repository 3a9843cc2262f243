"""The JSON Schema of shunter.yaml, for editors.

msgspec's own would refuse much that `Setting.read` accepts, so the types are walked here.
"""

import ast
import inspect
import itertools
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import inspect as types

from shunter_gateway.config.quantities import Duration, Size
from shunter_gateway.config.schema import Config, ModelConfig

Schema = dict[str, Any]
_VARIABLE = r"\$\{[A-Za-z_][A-Za-z0-9_]*(:-[^}]*)?\}"
_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
_SIZE = rf"^ *({_NUMBER} *[KkMmGgTt][Ii]?[Bb]?|[0-9]{{7,}}) *$"
_DURATION = rf"^ *[-+]?({_NUMBER}(ns|us|µs|μs|ms|s|m|h))*{_NUMBER}(ns|us|µs|μs|ms|s|m|h)? *$"
# Editors read YAML 1.2, to which `yes` and `1_000` are text.
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "0", "1")
_INTEGER = r"^[-+]?[0-9][0-9_]*$"
_FLOAT = r"^[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"
_TEXT = ["string", "number", "boolean"]
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def json_schema(options: Mapping[str, Any]) -> Schema:
    """`options` gives each engine's `Options`, by its name."""
    definitions: Schema = {}
    root = _schema(types.type_info(Config), definitions)
    model = definitions[_key(ModelConfig)]
    by_engine = {
        name: _schema(types.type_info(kind), definitions) for name, kind in options.items()
    }
    model["properties"]["engine"]["anyOf"] = [
        {"enum": ["auto", *options, None]},
        _text(_any_case(["auto", *options]) + "|:"),
    ]
    model["allOf"] = [
        {
            "if": {"properties": {"engine": _text(_any_case([name]), "")}, "required": ["engine"]},
            "then": {"properties": {"options": own}},
        }
        for name, own in by_engine.items()
    ]
    # With `engine: auto` there is no telling whose they are, but an editor can still offer them.
    model["allOf"].append(
        {
            "if": {"properties": {"engine": {"const": "auto"}}},
            "then": {"properties": {"options": {"anyOf": [*by_engine.values(), {}]}}},
        }
    )
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "shunter.yaml"}
    return head | {"allOf": [root], "definitions": definitions}


def _schema(kind: types.Type, definitions: Schema) -> Schema:
    match kind:
        case types.Metadata():
            return _schema(kind.type, definitions) | (kind.extra_json_schema or {})
        case types.StructType():
            if (key := _key(kind.cls)) not in definitions:
                definitions[key] = {}  # a struct may hold itself
                definitions[key] = _struct(kind, definitions)
            return {"$ref": f"#/definitions/{key}"}
        case types.UnionType():
            return {"anyOf": [_schema(each, definitions) for each in kind.types]}
        case types.DictType():
            values = _schema(kind.value_type, definitions)
            return {"type": ["object", "null"], "additionalProperties": values}
        case types.CollectionType():
            item = _schema(kind.item_type, definitions)
            sizes = _given(kind, {"min_length": "minItems", "max_length": "maxItems"})
            return {"anyOf": [{"type": "array", "items": item, **sizes}, item]}
    return _scalar(kind)


def _scalar(kind: types.Type) -> Schema:
    match kind:
        case types.NoneType():
            return {"type": "null"}
        case types.StrType():
            limits = {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"}
            return {"type": _TEXT, **_given(kind, limits)}
        case types.BoolType():
            return {"anyOf": [{"type": "boolean"}, {"enum": [0, 1]}, _text(_any_case(_BOOLEANS))]}
        case types.IntType():
            return {"anyOf": [{"type": "integer", **_given(kind, _BOUNDS)}, _text(_INTEGER)]}
        case types.FloatType():
            return {"anyOf": [{"type": "number", **_given(kind, _BOUNDS)}, _text(_FLOAT)]}
        case types.LiteralType():
            return {"anyOf": [{"enum": list(kind.values)}, _text(_any_case(kind.values))]}
        case types.CustomType() if kind.cls is Size:
            return {"anyOf": [_text(_SIZE), {"type": "number", "minimum": 2**20}]}
        case types.CustomType() if kind.cls is Duration:
            return {"anyOf": [_text(_DURATION), {"type": "number"}]}
    return {}


def _struct(kind: types.StructType, definitions: Schema) -> Schema:
    docs, properties = _field_docs(kind.cls), {}
    for field in kind.fields:
        own = _schema(field.type, definitions)
        choices = own["anyOf"] if own.keys() == {"anyOf"} else [own]
        if not (field.required or {"type": "null"} in choices):
            choices = [*choices, {"type": "null"}]  # a key with no value counts as left out
        entry: Schema = {"anyOf": choices}
        if description := docs.get(field.name) or _class_doc(field.type):
            entry["description"] = description
        if isinstance(field.default, str | int | float) and field.default != "":
            entry["default"] = field.default
        properties[field.encode_name] = entry
    required = [field.encode_name for field in kind.fields if field.required]
    return {
        "type": "object" if required else ["object", "null"],
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _field_docs(struct: type) -> dict[str, str]:
    """A string under a field is kept only in the source."""
    docs = {}
    for cls in reversed(struct.__mro__[:-1]):
        try:
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
        except (OSError, TypeError, SyntaxError):
            continue
        for pair in itertools.pairwise(getattr(definition, "body", ())):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docs[name] = " ".join(text.split())
    return docs


def _class_doc(kind: types.Type) -> str | None:
    if isinstance(kind, types.UnionType):
        return next(filter(None, map(_class_doc, kind.types)), None)
    cls = getattr(kind, "cls", msgspec.Struct)
    return None if cls is msgspec.Struct else cls.__doc__


def _key(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _given(kind: types.Type, keywords: Mapping[str, str]) -> Schema:
    values = {keyword: getattr(kind, name) for name, keyword in keywords.items()}
    return {keyword: value for keyword, value in values.items() if value is not None}


def _text(pattern: str, otherwise: str = f"|{_VARIABLE}") -> Schema:
    """A variable may stand for any single value."""
    return {"type": "string", "pattern": pattern + otherwise}


def _any_case(words: Iterable[object]) -> str:
    """JSON Schema's patterns have no flags."""

    def either(character: str) -> str:
        if character.isalpha():
            return f"[{character.upper()}{character.lower()}]"
        return f"\\{character}" if character in r"^$\.*+?()[]{}|" else character

    return f"^({'|'.join(''.join(map(either, str(word))) for word in words)})$"
