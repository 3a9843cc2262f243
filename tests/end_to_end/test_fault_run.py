"""The quick form of `make faults`, and that its checker is not blind."""

from benchmarks.faults import affinity, failover, mixed, reloads
from benchmarks.faults.findings import table


def assert_met(findings):
    print(table(findings))
    assert all(finding.met for finding in findings), table(findings)


def test_mixed_requests_under_faults_end_well_and_leave_nothing_behind(tmp_path):
    assert_met(mixed.run(tmp_path, 1, None, requests=400, rounds=1))


def test_no_request_fails_while_its_engine_is_replaced(tmp_path):
    assert_met(reloads.run(tmp_path, 1, reloads=4))


def test_no_new_request_fails_when_one_of_two_replicas_is_killed(tmp_path):
    assert_met(failover.run(tmp_path, 1, None, kills=1))


def test_later_turns_land_where_their_prefix_is(tmp_path):
    assert_met(affinity.run(tmp_path, 1, turns=3))
