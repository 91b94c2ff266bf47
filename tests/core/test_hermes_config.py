"""Hermes's config.yaml as people save it."""

import json

import pytest

from harness import wait_for
from harness.hermes import hermes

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


def test_a_setting_that_hermes_takes_otherwise_is_named(stopped, home):
    cases = {
        'sessions: {auto_prune: "false"}': "`sessions.auto_prune` is on to Hermes and off to hermesd",
        "sessions: {auto_prune: n}": "`sessions.auto_prune` is on to older Hermes",
        "sessions: {vacuum_after_prune: ''}": "`sessions.vacuum_after_prune` is off to Hermes",
        "sessions: {retention_days: 0.5}": "`sessions.retention_days` is not a whole number",
        "cron: {catch_up_missed: 0}": "`cron.catch_up_missed` is on to Hermes and off to hermesd",
        "cron: {max_parallel_jobs: two}": "`cron.max_parallel_jobs` is not a whole number",
        "max_concurrent_sessions: '2.0'": "`max_concurrent_sessions` is not a whole number",
        "database: {journal_mode: truncate}": "`database.journal_mode` is neither",
        "timezone: 2": "`timezone` is not a name",
        "timezone: Europe/Rome": "differs from HERMES_TIMEZONE",
        "model: a\nmodel: b": "a key is repeated",
    }
    plain = "sessions: {auto_prune: 'true', retention_days: '400'}\ndatabase: {journal_mode: ' WAL'}\ntimezone: UTC\n"
    daemon = stopped.start(HERMES_TIMEZONE="UTC")

    def message():
        return daemon.findings().get("hermes_setting_unclear", {}).get("message", "")

    for text, words in cases.items():
        (home / "config.yaml").write_text(text)
        wait_for(lambda words=words: words in message())
    (home / "next").write_text(plain)
    (home / "next").replace(home / "config.yaml")
    wait_for(lambda: not message())


# Prints the zone and the limit on sessions that Hermes finds in each home.
HERMES_READS = """
    import json, os, sys
    import dotenv, yaml
    from hermes_cli.active_sessions import resolve_max_concurrent_sessions
    from hermes_cli.config import _expand_env_vars

    for home in sys.argv[1:]:
        os.environ.pop("HERMES_TIMEZONE", None)
        dotenv.load_dotenv(home + "/.env", override=True)
        try:
            config = _expand_env_vars(yaml.safe_load(open(home + "/config.yaml")) or {})
        except yaml.YAMLError:
            config = {}
        zone = os.environ.get("HERMES_TIMEZONE") or config.get("timezone", "UTC")
        print(json.dumps([zone, resolve_max_concurrent_sessions(config)]))
"""


def test_variables_numbers_and_tags_mean_what_they_mean_to_hermes(stopped, home):
    limit = "max_concurrent_sessions: "
    cases = [
        ("BOT=Bob's bot\r\nexport HERMES_TIMEZONE = 'Asia/Tokyo' # home\r\n", limit + "010"),
        ('HERMES_TIMEZONE=Asia/Tokyo # x\nKEY="a\nHERMES_TIMEZONE=Europe/Rome\n"\n', limit + "090"),
        ("CITY=Seoul\nHERMES_TIMEZONE=${AREA:-Asia}/${CITY}\n#HERMES_TIMEZONE=UTC\n", limit + "1_0"),
        ("ZONE=Asia/Tokyo\nMOST=4\n", "timezone: ${ZONE}\n" + limit + "${MOST}"),
        ("", "key: !secret x\ntimezone: Asia/Tokyo\n" + limit + "3"),
        ("", "key: !!python/tuple [1]\n" + limit + "3"),
        ("", "a: !!set {x}\nb: !!binary aGk=\nd: !!omap [a: 1]\n" + limit + "!!int '3'"),
        ("", limit + "'2.0'"),
    ]
    homes = [home / f"profiles/p{number}" for number in range(len(cases))]
    for folder, (dotenv, config) in zip(homes, cases, strict=True):
        folder.mkdir(parents=True)
        (folder / ".env").write_bytes(dotenv.encode())
        (folder / "config.yaml").write_text(config)
    daemon = stopped.start()
    ours = [
        [
            daemon.rpc("Cron/GetCronStatus", profile=folder.name)["health"]["time_zone"],
            daemon.rpc("Leases/ListLeases", profile=folder.name).get("max_concurrent_sessions"),
        ]
        for folder in homes
    ]
    assert ours == [json.loads(line) for line in hermes().python(home, HERMES_READS, *homes).splitlines()]
    findings = daemon.rpc("Daemon/ListFindings")["findings"]
    assert {finding["profile"] for finding in findings if finding["id"] == UNREADABLE} == {"p4", "p5"}
