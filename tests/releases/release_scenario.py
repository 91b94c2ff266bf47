"""One scenario for any Hermes release: setup, a turn, a resume, a gateway, cron with and without it, an upgrade."""

import json
from pathlib import Path

from harness import BIN, CACHE

STEPS = Path(__file__).with_name("steps.py")
SURVEY = "import json; from hermesd.hooks import _registry; print(json.dumps(_registry.survey()))"


def act(installed, home, *steps):
    """Returns the outcome of each step, which starts with `ok` or `failed`, and the ids of the open `findings`."""
    home.mkdir(parents=True, exist_ok=True)
    env = {"PATH": f"{installed.venv / 'bin'}:/usr/bin:/bin", "XDG_RUNTIME_DIR": home.parent / "run"}
    env["PYTHONPATH"] = CACHE / "aiohttp"
    command = [installed.executable, STEPS, BIN / "hermesctl", *steps]
    done = installed.execute(home, *command, model=True, env=env, timeout=1500)
    (home.parent / "steps.log").write_text(done.stderr)
    return json.loads(done.stdout)


def start_using(release, folder):
    """Leaves in `folder` a home that is set up and has one conversation."""
    return act(release.clone(folder / "venv"), folder / "home", "setup", "turn")


def play(release, folder, earlier=None):
    """Plays the scenario in `folder`. `earlier` is the folder in which the release before was used."""
    outcomes = act(release.clone(folder / "venv"), folder / "home", "setup", "turn", "resume", "cron", "gateway")
    if earlier:
        upgraded = act(release.clone(earlier / "new-venv"), earlier / "home", "upgrade")
        outcomes |= upgraded | {"findings": sorted({*outcomes["findings"], *upgraded["findings"]})}
    return outcomes


def misfits(release, folder):
    """The hooks that step aside in this release."""
    found = json.loads(release.bridged().python(folder / "survey", SURVEY).splitlines()[-1])
    return [f"{each['module']} {each['problem']}" for each in found]
