"""`hermesctl cron` and the slips of whoever types it."""

import os
import subprocess

import pytest
from cron_support import saved, start

from harness.hermes import hermes
from harness.terminal import Terminal


@pytest.fixture
def daemon(stopped):
    return start(stopped)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def create(daemon, *flags, **options):
    return daemon.ctl("cron", "create", "every 1h", "p", *flags, **options)


def test_remove_asks_first_and_removes_the_job_that_it_named(daemon, home):
    create(daemon, "--name", "news")
    (first,) = saved(home)
    write(home / "cron/output" / first / "run.md")
    assert "--yes" in daemon.ctl("cron", "remove", "news", status=1).stderr
    assert first in saved(home) and (home / "cron/output" / first / "run.md").exists()

    terminal = Terminal()
    command = daemon.command("cron", "remove", "news")
    with subprocess.Popen(command, env=daemon.env, stdin=terminal.theirs, stderr=terminal.theirs) as asking:
        terminal.expect(f"news ({first}")
        daemon.ctl("cron", "edit", first, "--name", "old")
        create(daemon, "--name", "news")
        terminal.type("y\n")
    assert asking.returncode == 0 and [job["name"] for job in saved(home).values()] == ["news"]
    daemon.ctl("cron", "remove", "news", "-y")
    assert saved(home) == {}


def test_an_unknown_target_or_skill_and_a_taken_name_are_refused(daemon, home):
    write(home / "skills/news/digest/SKILL.md", "\ufeff---\r\nname: 'Daily digest'\r\n---\r\n")
    write(home / "skills/flat.md")
    write(home / "skill-bundles/morning-set.yaml")
    write(home / "plugins/pager/plugin.yaml", "name: beeper-platform\n")
    write(home / "config.yaml", "skills:\n  external_dirs: []\n  create_dir: ''\n")
    skills = ["digest", "Daily digest", "news/digest", "news:digest", "flat", "/morning_set"]
    targets = "origin, Telegram:-100:7,all,bot-chat:work,pager,beeper:1"
    create(daemon, "--name", "news", "--deliver", targets, *(f"--skill={skill}" for skill in skills))
    create(daemon, "--name", "other")
    before = saved(home)
    for flags, said in [
        (["--deliver", "telgram"], "Did you mean `telegram`?"),
        (["--deliver", "slack,discrod:5"], "`discrod:5` is not a known target"),
        (["--deliver", "Origin"], "Did you mean `origin`?"),
        (["--skill", "digets"], "Did you mean `digest`?"),
        (["--skill", "news"], "no skill `news`"),
        (["--name", " NEWS"], "is named `news` already"),
    ]:
        assert said in create(daemon, *flags, status=1).stderr
        assert said in daemon.ctl("cron", "edit", "other", *flags, status=1).stderr
    assert "Did you mean `flat`?" in daemon.ctl("cron", "edit", "news", "--remove-skill", "falt", status=1).stderr
    assert saved(home) == before

    odd = ["--deliver", "telgram", "--skill", "later", "--name", "news"]
    forced = daemon.json("cron", "create", "every 1h", "p", *odd, "--force")
    # What a job has already is not questioned again.
    daemon.ctl("cron", "edit", forced["id"], *odd)
    assert "2 jobs are named" in create(daemon, "--name", "news", status=1).stderr

    write(home / "config.yaml", "skills:\n  external_dirs:\n    - ~/shared\n")
    assert "Unless Hermes finds it elsewhere" in create(daemon, "--skill", "shared").stderr


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_every_platform_that_comes_with_hermes_is_a_target(daemon, version):
    platforms = [name for name in os.listdir(hermes(version).site_packages / "plugins/platforms") if name[0] != "_"]
    assert "telegram" in platforms
    create(daemon, "--deliver", ",".join(platforms))


def test_an_empty_list_names_its_profile_and_those_that_have_jobs(daemon, home):
    for profile in ("lab", "idle"):
        (home / "profiles" / profile).mkdir(parents=True)
        daemon.rpc("Cron/ListJobs", profile=profile)
    create(daemon, "-p", "lab")
    create(daemon, "--paused")
    assert daemon.ctl("cron", "list").stdout.splitlines() == [
        "No active jobs in profile default. Create one with `hermesctl cron create`.",
        "Profile default has 1, 0 of them active: see `hermesctl cron list --all`.",
        "Profile lab has 1, 1 of them active: see `hermesctl -p lab cron list`.",
    ]
    assert "`hermesctl -p idle cron create`" in daemon.ctl("-p", "idle", "cron", "list").stdout
    assert "`hermesctl -p lab cron list --all`" in daemon.ctl("-p", "lab", "cron", "show", "x", status=1).stderr
    for command in ("cron history", "sessions list", "sessions search x", "leases"):
        assert "This is profile default" in daemon.ctl(*command.split()).stderr
