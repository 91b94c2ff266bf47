"""Hermes's config.yaml as people save it."""

import pytest

from harness import wait_for

UNREADABLE = "hermes_config_unreadable"


def zone(daemon):
    return daemon.rpc("Cron/GetCronStatus")["health"]["time_zone"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"model:\n  api_key: [sk-hunter2\n", "not valid YAML at line"),
        (b"timezone:Asia/Tokyo\n", "`key: value`"),
        ("api_key: sk-hunter2\n".encode("utf-16"), "UTF-8"),
    ],
    ids=["syntax", "no mapping", "utf-16"],
)
def test_an_unreadable_file_is_a_finding_until_it_is_corrected(stopped, home, text, cause):
    (home / "config.yaml").write_bytes(text)
    daemon = stopped.start()
    message = daemon.findings()[UNREADABLE]["message"]
    assert str(home / "config.yaml") in message and cause in message
    assert message in daemon.ctl("doctor").stdout and UNREADABLE in daemon.ctl("status").stdout
    assert "hunter2" not in message + daemon.log
    (home / "config.yaml").write_text("timezone: UTC\n")
    wait_for(lambda: UNREADABLE not in daemon.findings())


def test_the_finding_belongs_to_one_profile_and_goes_with_the_file(daemon, home):
    config = home / "profiles/work/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text("a:\n\tb: [\n")
    assert wait_for(lambda: daemon.findings().get(UNREADABLE))["profile"] == "work"
    assert [finding["id"] for finding in daemon.json("doctor")["findings"]] == ["other_profile"]
    assert UNREADABLE in daemon.ctl("-p", "work", "doctor").stdout
    config.unlink()
    wait_for(lambda: UNREADABLE not in daemon.findings())


def test_a_reload_sees_a_change_behind_a_link(stopped, home, tmp_path_factory):
    dotfile = tmp_path_factory.mktemp("dotfiles") / "hermes.yaml"
    dotfile.write_text("a: [\n")
    (home / "config.yaml").symlink_to(dotfile)
    assert UNREADABLE in stopped.start().findings()
    dotfile.write_text("a: []\n")
    stopped.ctl("daemon", "reload")
    assert UNREADABLE not in stopped.findings()


def test_the_zone_in_dotenv_counts_although_the_file_is_unreadable(stopped, home):
    (home / "config.yaml").write_text("a: [\n")
    (home / ".env").write_text("HERMES_TIMEZONE=Asia/Tokyo\n")
    assert zone(stopped.start()) == "Asia/Tokyo"


@pytest.mark.parametrize(
    "text",
    [
        "budget: .inf\ntimezone: Asia/Tokyo\n",
        "prompts:\n  -100123: hello\n  1.5: x\n  on: y\ntimezone: Asia/Tokyo\n",
        "base: &base\n  timezone: Asia/Tokyo\n<<: *base\n",
        "---\nsince: 2026-01-01\ntimezone: 'Asia/Tokyo'  # home\n...\n",
    ],
    ids=["infinity", "number keys", "merge", "markers"],
)
def test_what_hermes_reads_is_read(stopped, home, text):
    (home / "config.yaml").write_text(text)
    assert zone(stopped.start()) == "Asia/Tokyo" and UNREADABLE not in stopped.findings()
