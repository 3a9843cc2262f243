"""Whether a reply is the whole answer, or an error in its API's form. All else is `Wrong`."""

import json
import math
from collections.abc import Iterable, Sequence

import httpx

from benchmarks.faults.engine import NONCE, Recital, vector
from tests.support.routes import Answer, Route

_BRIEF_PADDING = 7


class Wrong(Exception):
    pass


class Failed(Exception):
    """A well-formed error. Its arguments are the status and the message."""


def read(route: Route, response: httpx.Response) -> Answer:
    try:
        answer = route.read(response)
    except Exception as error:
        raise Wrong(f"not in its API's form ({error!r:.100}): {response.text[-200:]!r}") from None
    if answer.error is None and response.status_code != 200:
        raise Wrong(f"status {response.status_code} without an error")
    if answer.error is not None and response.status_code == 200 and not route.stream:
        raise Wrong("an error with status 200")
    return answer


def check_recital(
    route: Route, response: httpx.Response, models: Iterable[str], *recitals: Recital
) -> Answer:
    """Any one of `models` may have answered. Before an error, the text must be right so far."""
    if padding := recitals[0].padding:  # the SDKs' types take half a minute over many megabytes
        content = response.content.replace(b"." * padding, b"." * _BRIEF_PADDING)
        response = httpx.Response(response.status_code, headers=response.headers, content=content)
        recitals = tuple(each._replace(padding=_BRIEF_PADDING) for each in recitals)
    answer = read(route, response)
    check_nonces(response.content, *recitals)
    if not any(_begins(answer, model, recitals) for model in models):
        raise Wrong(f"other text than was asked for: {answer.text[:80]!r}…{answer.text[-80:]!r}")
    _require_finish(answer)
    return answer


def check_nonces(content: bytes, *recitals: Recital) -> None:
    found = set(map(int, NONCE.findall(content.decode(errors="replace"))))
    if foreign := found - {recital.nonce for recital in recitals}:
        raise Wrong(f"text of the requests {sorted(foreign)}")


def check_constant(route: Route, response: httpx.Response, constant: int) -> None:
    """A real model, held by a schema to one JSON value."""
    answer = read(route, response)
    text, wanted = answer.text.strip(), json.dumps(constant)
    if not (wanted.startswith(text) if answer.error else wanted == text):
        raise Wrong(f"{answer.text!r} in place of {wanted}")
    _require_finish(answer)


def check_vectors(route: Route, response: httpx.Response, texts: Sequence[str]) -> None:
    require_success(route, response)
    body = response.json()
    vectors = body["embeddings"] if route.is_ollama else [row["embedding"] for row in body["data"]]
    pairs = zip(vectors, map(vector, texts), strict=False)
    if len(vectors) != len(texts) or any(math.dist(*pair) > 1e-6 for pair in pairs):
        raise Wrong(f"other vectors than those of {texts}")


def check_refusal(route: Route, response: httpx.Response, status: int) -> None:
    if read(route, response).error is None or response.status_code != status:
        raise Wrong(f"status {response.status_code} in place of {status}: {response.text[:200]}")


def require_success(route: Route, response: httpx.Response) -> None:
    if response.status_code != 200:
        raise Failed(response.status_code, read(route, response).error)


def _begins(answer: Answer, model: str, recitals: Sequence[Recital]) -> bool:
    at = 0
    for piece in (piece for recital in recitals for piece in recital.pieces(model)):
        if not answer.text.startswith(piece, at):
            return answer.error is not None and piece.startswith(answer.text[at:])
        at += len(piece)
    return at == len(answer.text)


def _require_finish(answer: Answer) -> None:
    if answer.error is not None:
        raise Failed(answer.status, answer.error)
    if answer.reason != "stop":
        raise Wrong(f"it ended for the reason {answer.reason!r}")
