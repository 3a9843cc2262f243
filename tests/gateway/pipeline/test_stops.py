import random

from shunter_gateway.pipeline.stops import StopScanner


def expected(text, stops):
    for end in range(len(text) + 1):
        if ending := [stop for stop in stops if text[:end].endswith(stop)]:
            stop = max(ending, key=len)
            return text[: end - len(stop)], stop
    return text, None


def test_the_result_does_not_depend_on_how_the_text_is_cut():
    chance = random.Random(1)

    def word(longest):
        return "".join(chance.choices("ab🚂", k=chance.randint(1, longest)))

    for _ in range(3000):
        pieces = [word(4) for _ in range(chance.randint(0, 6))]
        stops = [word(5) for _ in range(chance.randint(0, 3))]
        scanner, sent = StopScanner(stops), ""
        for piece in pieces:
            if scanner.matched is None:
                sent += scanner.feed(piece)
        assert (sent + scanner.release(), scanner.matched) == expected("".join(pieces), stops)


def test_only_what_may_begin_a_stop_is_held():
    assert StopScanner(["HALT"]).feed("HAT HA") == "HAT "
