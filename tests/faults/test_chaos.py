import pytest
from chaos import Chaos, allow_many_files


@pytest.mark.timeout(900)
def test_a_short_run_of_every_fault(stopped):
    allow_many_files()
    summary = Chaos(stopped, seed=1).run(kills=25)
    assert summary["faults"].keys() == Chaos.FAULTS.keys()
    assert not summary["hermes_errors"]
