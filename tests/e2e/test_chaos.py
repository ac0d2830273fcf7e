"""Short slices of scripts/chaos and scripts/soak."""

import chaos
import pytest
import soak
from programs import SANITIZER


@pytest.mark.parametrize("number", range(1, 13))
def test_random_faults_leave_the_answer_as_it_is(number, tmp_path):
    run = chaos.Run(number, tmp_path)
    try:
        run.check()
    finally:
        print(run.describe())
    assert run.landed


@pytest.mark.skipif(SANITIZER == "thread", reason="its symbolizer takes descriptors at any time")
def test_masters_that_come_and_go_leave_no_descriptor_or_thread_behind(tmp_path):
    (_, early), (_, late) = soak.cycle(tmp_path, 10, 5)
    assert [figures[1:] for figures in early] == [figures[1:] for figures in late]
