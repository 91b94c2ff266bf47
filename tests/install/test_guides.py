"""Follows each guide as its reader would: on a terminal, with a real Hermes, answering what it is asked."""

import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack

import pytest

from harness import BIN, REPO, needs, query, wait_for
from harness.hermes import NO_NETWORK, ONLY_THE_MOCK_MODEL, hermes
from harness.install import Machine
from harness.postgres import PASSWORD, Postgres
from harness.terminal import Terminal

GUIDES = sorted(page.stem for page in REPO.glob("docs/guides/*.md"))
SECRET = "sk-live-4fK2xQ7vLm4ZpR8t"

HISTORY = f"""
    for name, title, text in [
        ("a1", "Docker deploy checklist", "How do I deploy with docker, postgres and nginx? Blue green, with redis."),
        ("b2", "Trip to Oslo", "Which train goes from the airport? Use my key {SECRET}"),
        ("c3", "Sourdough", "My starter smells sour. Is postgres to blame?"),
        ("cron_ab12_20200101_090000", "Nightly", "Report on the disk."),
    ]:
        db.create_session(name, "cron" if title == "Nightly" else "cli")
        db.set_session_title(name, title)
        db.append_message(name, "user", text)
        db.append_message(name, "assistant", "Let me see.")
        db.end_session(name, "cli_close")
    db._conn.executescript(
        "UPDATE sessions SET started_at = 1.6e9, ended_at = 1.6e9 WHERE source = 'cron';"
        "UPDATE messages SET timestamp = 1.6e9 WHERE session_id LIKE 'cron%'"
    )
"""


class Reader:
    """Someone at a machine that has Hermes."""

    def __init__(self, folder, stack, known):
        self.user, self.known = folder / "user", known
        self.home = self.user / ".hermes"
        self.home.mkdir(parents=True)
        stack.enter_context(Machine(self.home))
        release = hermes().clone(self.user / "venv")
        path = f"{self.user}/.local/bin:{release.venv}/bin:{os.environ['PATH']}"
        self.env = release.env(self.home, HOME=self.user, PATH=path, BINARIES=BIN, XDG_RUNTIME_DIR=folder / "run")
        self.shown = ""
        # A debug build looks for the bridge's library beside itself.
        (self.user / ".local/bin").mkdir(parents=True)
        (self.user / ".local/bin/libhermesd_native.so").symlink_to(BIN / "libhermesd_native.so")

    def install(self):
        self.run("packaging/install.sh")
        return self

    def fill_in(self, text):
        for placeholder, value in self.known.items():
            text = text.replace(placeholder, value() if callable(value) and placeholder in text else str(value))
        return text

    def run(self, line):
        line, terminal = self.fill_in(line), Terminal()
        if exported := re.fullmatch(r"export (\w+)=(.*)", line):
            self.env[exported[1]] = exported[2]
            return
        wrapper = ONLY_THE_MOCK_MODEL if line.startswith("hermes chat") else NO_NETWORK
        command = [*wrapper, "bash", "-ec", line.replace("packaging/", f"{REPO}/packaging/")]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
        with subprocess.Popen(command, env=self.env, cwd=self.user, start_new_session=True, **streams) as process:

            def has_ended():
                ended = process.poll() is not None
                shown = terminal.read()
                answers = {"[y/N] ": "y\n", "Paste the secret": f"{SECRET}\r", "Paste the sync key": "YOUR_SYNC_KEY\r"}
                answer = next((answer for question, answer in answers.items() if question in shown), None)
                if answer or "?token=" in shown or ended:
                    self.shown += shown
                    terminal.type(self.fill_in(answer or ""))
                if "?token=" in shown:
                    os.killpg(process.pid, signal.SIGINT)
                return ended

            try:
                wait_for(has_ended)
            finally:
                process.kill()
        assert process.returncode == 0 or line.startswith("hermesctl dashboard"), f"{line}\n{self.shown[-2000:]}"
        for placeholder, pattern in (("YOUR_PUBLIC_KEY", r"age1\w+"), ("YOUR_SYNC_KEY", r"hermesd-key-\S+")):
            if found := re.search(pattern, self.shown):
                self.known.setdefault(placeholder, found[0])

    def write(self, path, text):
        with (self.home / path).open("a") as file:
            file.write(self.fill_in(text))

    def titles(self):
        return {title for (title,) in query(self.home / "state.db", "SELECT title FROM sessions")}


@needs("age-keygen")
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_can_be_followed(guide, tmp_path):
    (tmp_path / "drive").mkdir()
    known = {"/mnt/drive": tmp_path / "drive", "YOUR_PASSWORD": PASSWORD}
    with ExitStack() as stack:
        reader, other = Reader(tmp_path / "first", stack, known), None
        hermes("0.13.0" if guide == "upgrade-hermes" else "0.19.0").db(reader.home, HISTORY)
        (reader.user / "secret.txt").write_text(f"{SECRET}\n")
        if guide != "get-started":
            reader.install()
        if guide == "use-several-machines":
            database = stack.enter_context(Postgres()).new_database()
            known["postgres://hermes@db.example.com/hermes"] = f"'{database.socket_url()}'"
        if guide == "undo-a-delete":
            # The reader has had hermesd for over ten minutes.
            known["--at 10m"] = f"--at {time.time():.3f}"
        known["BACKUP_ID"] = lambda: re.findall(r"(\d{8}-\d{6}-\w{4})\s.*pre-migration", reader.shown)[0]

        blocks = re.findall(r"```(sh|toml|yaml)\n(.*?)```", (REPO / f"docs/guides/{guide}.md").read_text(), re.DOTALL)
        for language, block in blocks:
            who = reader
            if block.startswith("# on the other machine"):
                who = other = other or Reader(tmp_path / "second", stack, known).install()
                for key in reader.user.glob("hermes-key.txt"):
                    (other.user / key.name).write_text(key.read_text())
            if language == "sh":
                for line in block.splitlines():
                    who.run(line)
            else:
                who.write("hermesd/config.toml" if language == "toml" else "config.yaml", block)

        assert {"Docker deploy checklist", "Trip to Oslo"} <= (other or reader).titles()
        assert OUTCOMES[guide](reader), reader.shown


OUTCOMES = {
    "back-up-and-move": lambda reader: list(reader.user.parent.parent.glob("drive/hermes/default/*.age")),
    "find-a-session": lambda reader: "No messages found" not in reader.shown and "No sessions" not in reader.shown,
    "get-started": lambda reader: "Healthy." in reader.shown and len(reader.titles()) == 5,
    "leave": lambda reader: "Trip to Oslo" in reader.shown and not list(reader.home.rglob("*hermesd*")),
    "make-the-store-small": lambda reader: "Nightly" not in reader.titles(),
    "remove-a-secret": lambda reader: SECRET.encode() not in (reader.home / "state.db").read_bytes(),
    "run-jobs": lambda reader: "Filesystem" in reader.shown and "07:00:00 JST" in reader.shown,
    "undo-a-delete": lambda reader: "Sourdough" not in reader.titles(),
    "upgrade-hermes": lambda reader: query(reader.home / "state.db", "SELECT * FROM schema_version") == [(11,)],
    "use-several-machines": lambda reader: re.search(r"laptop[^$]*server", reader.shown),
    "when-something-is-wrong": lambda reader: "this is a test" in (reader.user / "hermesd-alerts.log").read_text(),
}
