import itertools

import pytest
from operations import OPERATIONS, JournalMode, Optimize, SlowWrite
from pairs import DISTURBANCES, Pairs


@pytest.mark.timeout(900)
def test_a_short_run_in_which_each_long_operation_comes_first_and_second(tmp_path):
    cases = [
        *zip(OPERATIONS, OPERATIONS[5:] + OPERATIONS[:5], itertools.cycle(DISTURBANCES)),
        (Optimize, JournalMode, "none"),
        (SlowWrite, JournalMode, "none"),
    ]
    answers = Pairs(tmp_path, seed=1).run(cases)
    assert answers.total() == 2 * len(cases)
