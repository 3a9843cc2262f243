from shunter_announcer import Announcer

from shunter.testing import Conformance


class TestAnnouncer(Conformance):
    engine = Announcer
