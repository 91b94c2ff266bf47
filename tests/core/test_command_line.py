"""What hermesctl prints for a script, a spreadsheet, a terminal and a shell."""

import json
import re
import subprocess

import pytest

from harness import BIN, environment, paused
from harness.daemon import Daemon
from harness.terminal import Terminal

OBEYED = "\x1b\x7f\x85\x9b\u2028\u202e\u2066"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--json sessions lst", "'lst'"),
        ("sessions list --limit x --json", "'x'"),
        ("--json cron create", "<SCHEDULE>"),
        ("--json sessions", "command"),
        ("--json", "command"),
        ("--json sql .dump", "only .tables"),
    ],
)
def test_a_usage_error_is_json_too(stopped, words, said):
    done = stopped.ctl(*words.split(), status=2)
    error = json.loads(done.stderr)["error"]
    assert (done.stdout, error["reason"]) == ("", "USAGE") and said in error["message"] and error["remedy"]


def test_help_and_a_value_that_reads_json_stay_text(stopped):
    assert "Usage:" in stopped.ctl("--json", "--help").stdout
    assert stopped.ctl("cron", "show", "--", "x", "--json", status=2).stderr.startswith("error:")


def test_json_escapes_what_a_terminal_obeys_and_keeps_the_value(daemon):
    text = f"é{OBEYED}数"
    daemon.ctl("sessions", "create", "--id", "s")
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "user", "content": text}])
    daemon.ctl("sql", "--write", "UPDATE sessions SET title = ?", "--param", text)
    for words in (
        ["--json", "sessions", "list"],
        ["--json", "sessions", "show", "s"],
        ["--json", "sql", "SELECT title FROM sessions"],
        ["--json", "cron", "create", "every 1h", text],
        ["--json", "cron", "show", f"{text}?"],
        ["sessions", "export"],
        ["sessions", "export", "--only", "user-prompts"],
        ["sessions", "export", "--format", "trace", "--no-redact"],
    ):
        done = daemon.ctl(*words, status=None)
        printed = done.stdout or done.stderr
        assert not set(printed) & set(OBEYED), words
        assert json.dumps(text)[1:-1] in json.dumps(json.loads(printed)), words
    # Long enough for an export to come in several pieces.
    long = "\u202e" * 400_000
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "user", "content": long}])
    printed = daemon.ctl("sessions", "export").stdout
    assert "\u202e" not in printed and json.loads(printed)["messages"][1]["content"] == long


def test_sql_in_a_pipe_starts_no_formula(daemon):
    def rows(sql, *parameters):
        return daemon.ctl("sql", sql, *(f"--param={text}" for text in parameters)).stdout.splitlines()

    formulas = ['=HYPERLINK("x")', "+A1", "-2+3", "@SUM(1)", " =1", '"=1"']
    assert rows(f"SELECT {', '.join('?' * 6)}", *formulas)[1].split("\t") == [f"'{text}" for text in formulas]
    assert rows("SELECT -1 AS a, -0.5 AS b, '-7' AS c, 'a=b' AS '=d'") == ["a\tb\tc\t'=d", "-1\t-0.5\t-7\ta=b"]
    # A single column keeps its tabs and line breaks, each of which starts a cell.
    assert rows("SELECT ?", "a\t=1\r\n=2")[1:] == ["a\t'=1", "'=2"]
    assert daemon.json("sql", "SELECT '=1' AS a") == [{"a": "=1"}]
    daemon.ctl("sql", "--write", "CREATE TABLE noted (\n-- why\na)")
    assert "-- why" in rows(".schema")


@pytest.mark.parametrize("name", ["plain", 'it\'s "100%" \\ $HOME; é', "a\nb\t`c`\u202e'\\"])
def test_a_printed_command_names_the_same_home_when_pasted(tmp_path, name):
    home = tmp_path / name
    command = [BIN / "hermesctl", "--home", home, "sessions", "list"]
    said = subprocess.run(command, env=environment(tmp_path / "usual"), capture_output=True, text=True).stderr
    script = 'hermesctl() { printf "%s\\0" "$@"; }; hermesd() { hermesctl "$@"; }\n'
    script += "\n".join(re.findall("`(.*?)`", said.splitlines()[-1]))
    words = subprocess.check_output(["bash", "-c", script], text=True).split("\0")
    assert words == ["--home", str(home), "setup", "--home", str(home), ""]


def test_progress_is_drawn_on_a_terminal_and_never_in_a_pipe(daemon):
    terminal, command = Terminal(), daemon.command("db", "usage")
    with paused(daemon.process):
        piped = subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        shown = subprocess.Popen(command, env={**daemon.env, "TERM": "xterm"}, stderr=terminal.theirs)
        terminal.expect("Measuring (")
    assert (piped.communicate()[1], piped.returncode, shown.wait()) == (b"", 0, 0)


@pytest.mark.parametrize("journal", [False, True])
def test_the_log_has_one_line_for_each_event_and_steers_no_terminal(tmp_path, journal):
    with Daemon(tmp_path / f"a\r{OBEYED}\nforged") as daemon:
        daemon.home.mkdir()
        daemon.log_path.touch()
        log = daemon.log_path.stat()
        daemon.start(**({"JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}"} if journal else {})).stop()
    text = daemon.log_path.read_bytes().decode()
    assert r"\u{202e}" in text and not set(text) & set(f"\r{OBEYED}")
    assert all(re.match("<[3-7]>" if journal else r"\d{4}-", line) for line in text.splitlines())


def test_the_backup_of_setup_reports_its_progress(daemon):
    daemon.ctl("sessions", "create")
    daemon.stop()
    printed = subprocess.check_output([BIN / "hermesd", "--backup", "--progress"], env=daemon.env, text=True)
    steps = [json.loads(line) for line in printed.splitlines() if line.startswith("[")]
    assert "Compressing" in [step for step, _, _ in steps]
    assert all(done <= total for _, done, total in steps if total)
