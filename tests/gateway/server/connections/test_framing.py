"""However requests are framed and split, each arrives whole, once and in order."""

import asyncio
import random
import re

import pytest
import uvicorn
from uvicorn.server import ServerState

from shunter_gateway.server.connections.framing import (
    MAX_HEADER_BYTES,
    MAX_HEADER_LINES,
    READ_AHEAD_BYTES,
    FramingProtocol,
)

HEALTH = b"GET /health HTTP/1.1\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
UPGRADES = (
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n",
    b"upgrade: websocket\r\nconnection: keep-alive, upgrade\r\nUPGRADE: again\r\n",
)
# What a body may hold that looks like framing.
FRAGMENTS = (b"\r\n", b"\n", b"\r", b"\r\n\r\n", b"0\r\n\r\n", HEALTH, b"x", b"\0\xff", b"y" * 9000)


class Wire(asyncio.Transport):
    """Stands in for a socket, so that a test decides where each read ends."""

    def __init__(self):
        super().__init__()
        self.sent, self.paused, self.closed = bytearray(), False, False
        self.requests, self.disconnects, self.running, self.most_running = [], 0, 0, 0
        config = uvicorn.Config(self.app, interface="asgi3", ws="none", log_config=None)
        self.protocol = FramingProtocol(config, ServerState(), {})
        self.protocol.connection_made(self)

    async def app(self, scope, receive, send):
        """Answer with the path. `/early` does not read its body, and `/wait` never answers."""
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        path, body, more = scope["path"], b"", not scope["path"].startswith("/early")
        while more or path == "/wait":
            if (message := await receive())["type"] == "http.disconnect":
                self.disconnects += 1
                return
            body, more = body + message["body"], message["more_body"]
        self.requests.append((path, dict(scope["headers"]).get(b"x-mark"), body))
        await asyncio.sleep(0)
        self.running -= 1
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": f"<{path}>".encode()})

    async def deliver(self, *reads):
        """Return how many bytes were taken before the protocol closed or stopped for good."""
        taken = 0
        for data in reads:
            if self.paused:
                await self.settle()
            if self.paused or self.closed:
                break
            self.protocol.data_received(data)
            taken += len(data)
            if len(data) % 2:  # so that handlers run between some reads and not between others
                await asyncio.sleep(0)
        await self.settle()
        return taken

    async def settle(self):
        before = None
        while before != (before := (len(self.sent), len(self.protocol.unparsed))):
            for _ in range(10):
                await asyncio.sleep(0)

    @property
    def statuses(self):
        return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", self.sent)))

    def write(self, data):
        self.sent += data

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def is_closing(self):
        return self.closed

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)


def cut(data, places):
    return [data[a:b] for a, b in zip([0, *places], [*places, len(data)], strict=True) if a < b]


def split(rng, data):
    ends = [match.start() + rng.randrange(3) for match in re.finditer(rb"\r", data)]
    places = rng.choice([ends, range(len(data))])
    return cut(data, sorted(rng.sample(places, min(len(places), rng.choice([0, 1, 5, 60])))))


def reads(data):
    return cut(data, range(0, len(data), 2**16))


def random_request(rng, number, fragments=FRAGMENTS):
    """Return a request's bytes, and what the application should see of it."""
    path, mark = f"{rng.choice(['/read', '/read', '/early'])}{number}", b"mark %d" % number
    body = b"".join(rng.choices(fragments, k=rng.choice([0, 1, 4, 20])))
    head = b"POST %s HTTP/1.1\r\nX-Mark: %s\r\n" % (path.encode(), mark)
    head = rng.choice([b"", b"", b"\r\n"]) + head + rng.choice([b"", *UPGRADES])
    if rng.random() < 0.5:
        rest = b"content-length: %d\r\n\r\n%s" % (len(body), body)
    else:
        chunks = (
            b"%x%s\r\n%s\r\n" % (len(chunk), rng.choice([b"", b";a=b"]), chunk)
            for chunk in split(rng, body)
        )
        trailer = rng.choice([b"", b"x-mark: forged\r\n"])
        rest = b"transfer-encoding: chunked\r\n\r\n%s0\r\n%s\r\n" % (b"".join(chunks), trailer)
    return head + rest, (path, mark, b"" if "early" in path else body)


async def assert_served(requests, pieces):
    wire, expected = Wire(), [seen for _, seen in requests]
    await wire.deliver(*pieces)
    assert wire.requests == expected
    assert re.findall("<(.*?)>", wire.sent.decode()) == [path for path, *_ in expected]
    assert wire.most_running == 1
    assert not wire.paused
    assert not wire.closed


@pytest.mark.parametrize("seed", range(10))
async def test_pipelined_chunked_and_upgraded_requests_arrive_whole_and_in_order(seed):
    rng = random.Random(seed)
    for _ in range(15):
        requests = [random_request(rng, number) for number in range(rng.randint(1, 6))]
        await assert_served(requests, split(rng, b"".join(data for data, _ in requests)))


@pytest.mark.parametrize("seed", range(4))
async def test_a_read_may_end_at_any_byte(seed):
    rng = random.Random(seed)
    requests = [random_request(rng, number, FRAGMENTS[:5]) for number in range(2)]
    data = b"".join(data for data, _ in requests)
    await assert_served(requests, cut(data, range(len(data))))
    for place in range(len(data)):
        await assert_served(requests, cut(data, [place]))


@pytest.mark.parametrize("seed", range(5))
async def test_damage_spares_earlier_requests_and_never_gives_a_server_error(seed):
    rng = random.Random(seed)
    for _ in range(40):
        first, seen = random_request(rng, 0)
        second = bytearray(random_request(rng, 1, FRAGMENTS[:5])[0])
        place = rng.randrange(len(second))
        second[place : place + rng.randrange(3)] = rng.sample(b"\n\r \x009:", rng.randrange(2))
        wire = Wire()
        await wire.deliver(*split(rng, first + second))
        assert wire.requests[0] == seen
        assert wire.statuses in ([200], [200, 200], [200, 400], [200, 200, 400])
        assert wire.closed or 400 not in wire.statuses
        wire.close()
        await wire.settle()


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00",  # TLS
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT / HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\n\n",
        b"POST / HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n",
        b"POST / HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n",
        CHUNKED + b"no size\r\n",
    ],
)
async def test_what_is_not_http_gets_one_400_at_once(request_bytes):
    await (wire := Wire()).deliver(request_bytes)
    assert wire.statuses == [400]
    assert wire.closed


@pytest.mark.parametrize(
    ("head", "limit", "words"),
    [
        (
            lambda n: b"GET / HTTP/1.1\r\ncookie: ".ljust(n - 4, b"x") + b"\r\n\r\n",
            MAX_HEADER_BYTES,
            b"The headers are larger than 1 MiB.",
        ),
        (
            lambda n: b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * n + b"\r\n",
            MAX_HEADER_LINES,
            b"more than 256 lines",
        ),
    ],
)
async def test_headers_may_reach_a_limit_but_not_pass_it(head, limit, words):
    await (wire := Wire()).deliver(*reads(head(limit) * 2 + head(limit + 1)))
    assert wire.statuses == [200, 200, 400]
    assert words in wire.sent


@pytest.mark.parametrize(
    ("start", "repeated", "statuses"),
    [
        (b"GET / HTTP/1.1\r\ncookie: ", b"x", [400]),
        (b"GET /", b"x", [400]),
        (CHUNKED + b"0\r\n", b"trailer: " + b"x" * 50 + b"\r\n", [400]),
        (CHUNKED.replace(b"/", b"/early", 1) + b"0\r\n", b"trailer: " + b"x" * 50 + b"\r\n", [200]),
        (CHUNKED + b"1;", b"x", [400]),
    ],
)
async def test_framing_that_never_ends_is_closed_at_the_header_limit(start, repeated, statuses):
    wire = Wire()
    await wire.deliver(start)
    taken = await wire.deliver(*reads(repeated * (3 * MAX_HEADER_BYTES // len(repeated))))
    assert wire.closed
    assert taken <= MAX_HEADER_BYTES + 2**17
    assert wire.statuses == statuses


async def test_the_framing_of_a_long_body_does_not_count_as_headers():
    chunks = (b"1;" + b"e" * 4000 + b"\r\nx\r\n") * 600
    await (wire := Wire()).deliver(*reads(CHUNKED + chunks + b"0\r\n\r\n"))
    assert wire.requests == [("/", None, b"x" * 600)]


async def test_a_client_that_does_not_read_is_not_read_either():
    wire, batch = Wire(), HEALTH * 100
    wire.protocol.pause_writing()
    taken = await wire.deliver(*[batch] * 1000)
    assert taken <= READ_AHEAD_BYTES + len(batch)
    assert wire.requests == []
    wire.protocol.resume_writing()
    await wire.settle()
    assert len(wire.requests) == taken // len(HEALTH)
    assert not wire.paused


async def test_a_handler_that_reads_does_not_undo_the_back_pressure():
    wire = Wire()
    taken = await wire.deliver(b"GET /wait HTTP/1.1\r\n\r\n" + HEALTH * 1000, HEALTH * 1000)
    assert taken < len(HEALTH) * 2000
    wire.close()
    await wire.settle()


async def test_a_request_learns_that_its_client_left_although_another_is_pipelined():
    await (wire := Wire()).deliver(b"GET /wait HTTP/1.1\r\n\r\n" + HEALTH)
    assert not wire.paused
    wire.close()
    await wire.settle()
    assert wire.disconnects == 1
    assert wire.requests == []


async def test_a_read_of_tiny_chunks_is_parsed_in_several_turns():
    wire = Wire()
    wire.protocol.data_received(CHUNKED + b"1\r\nx\r\n" * 20_000 + b"0\r\n\r\n")
    assert len(wire.protocol.unparsed) > 100_000
    await wire.settle()
    assert wire.requests == [("/", None, b"x" * 20_000)]


async def test_the_socket_is_read_again_once_a_large_body_is_whole():
    """Only reading shows a disconnect, and a handler that has its body asks for no more."""
    wire, size = Wire(), 2**17
    await wire.deliver(b"POST /a HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % size)
    wire.protocol.data_received(b"a" * size)
    assert not wire.paused
    await wire.settle()
    assert wire.statuses == [200]
