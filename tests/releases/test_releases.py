"""The releases that the tests install. `tests/releases/run` does the same for every release."""

from itertools import pairwise

import pytest
import release_scenario as scenario

from harness.hermes import ALL_VERSIONS, hermes


@pytest.mark.parametrize("version", ALL_VERSIONS)
def test_every_hook_fits(tmp_path, version):
    assert scenario.misfits(hermes(version), tmp_path) == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("before", "version"), list(pairwise(ALL_VERSIONS)))
def test_the_scenario(tmp_path, before, version):
    assert scenario.start_using(hermes(before), tmp_path / "a") == {"setup": "ok", "turn": "ok", "findings": []}
    assert scenario.play(hermes(version), tmp_path / "b", tmp_path / "a") == {
        **dict.fromkeys(("setup", "turn", "resume", "cron", "gateway", "upgrade"), "ok"),
        "gateway_cron": "ok, in the gateway",
        "findings": [],
    }
