import subprocess
import sys

import pytest

from shunter_engines.llamacpp.tuning.threads import CpuSample, ThreadCount, sample_cpus


def counts(most, cpus, loads, seconds=1):
    """The thread count after each period, in which others kept that many CPUs busy."""
    samples = [CpuSample(0, cpus, 0)]
    for load in loads:
        now, _, used = samples[-1]
        samples.append(CpuSample(now + seconds, cpus, used + load * seconds))
    threads = ThreadCount(most, iter(samples).__next__)
    return [threads.current(sample.time) for sample in samples[1:]]


@pytest.mark.parametrize(
    ("most", "cpus", "loads", "expected"),
    [
        (2, 2, [0, 0.7, 1, 0.3, 2], [2, 1, 1, 2, 1]),
        (8, 8, [3, 8, 0], [5, 1, 8]),
        (8, 16, [1, 8, 10], [8, 8, 6]),  # others get the hyperthreads first
        (2, 64, [40], [2]),  # a container's quota
    ],
)
def test_threads_follow_the_free_cpus(most, cpus, loads, expected):
    assert counts(most, cpus, loads) == expected


def test_the_clocks_are_not_read_at_each_step():
    assert counts(2, 2, [1, 1], seconds=0.01) == [2, 2]


@pytest.mark.parametrize(
    ("in_pause", "now", "expected", "waits"), [(7, 0, 8, 1), (7, 3, 5, 1), (0, 0, 8, 0)]
)
def test_the_load_of_a_pause_is_checked_against_the_present(in_pause, now, expected, waits):
    used, slept = in_pause * 60, []
    samples = [CpuSample(0, 8, 0), CpuSample(60, 8, used), CpuSample(60.05, 8, used + now * 0.05)]
    threads = ThreadCount(8, iter(samples).__next__, slept.append)
    threads.note_idle()
    assert (threads.current(60), len(slept)) == (expected, waits)


def test_another_process_counts_as_load():
    before = sample_cpus()
    busy = "import time\nwhile time.process_time() < 0.3: pass"
    subprocess.run([sys.executable, "-c", busy], check=True)
    assert sample_cpus().used_by_others - before.used_by_others > 0.2
