import os
import subprocess
import termios
from contextlib import contextmanager

from harness import BIN
from harness.terminal import Terminal


@contextmanager
def browse(daemon, piped, **env):
    terminal = Terminal()
    settings = termios.tcgetattr(terminal.theirs)
    streams = {
        "stdin": terminal.theirs,
        "stderr": terminal.theirs,
        "stdout": subprocess.PIPE if piped else terminal.theirs,
    }
    command = [BIN / "hermesctl", "sessions", "browse"]
    with subprocess.Popen(command, env={**daemon.env, **env}, start_new_session=True, **streams) as process:
        try:
            terminal.expect("3/3")
            yield terminal, process
            assert termios.tcgetattr(terminal.theirs) == settings
        finally:
            process.kill()
            os.close(terminal.ours)
            os.close(terminal.theirs)


def test_filter_preview_and_choose(serve):
    with browse(serve(), piped=True) as (terminal, process):
        terminal.type("数据库迁")
        terminal.expect("1/3")
        terminal.expect(r"Zürich is booked \x1b[31m")
        terminal.type("\r")
        assert process.communicate(timeout=60)[0] == b"chat\n"


def test_the_choice_is_resumed_in_hermes(serve, tmp_path):
    (tmp_path / "hermes").write_text('#!/bin/sh\necho "started with $*"\n')
    (tmp_path / "hermes").chmod(0o755)
    with browse(serve(), piped=False, PATH=str(tmp_path)) as (terminal, process):
        terminal.type("\x1b[B\x1b[B\x1b[B\r")
        terminal.expect("started with -p default --resume=ops")
        assert process.wait(60) == 0


def test_leaving_chooses_nothing(serve):
    daemon = serve()
    with browse(daemon, piped=True) as (terminal, process):
        terminal.type("no such thing\r\x03")
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 1)
    assert "sessions list" in daemon.ctl("sessions", "browse", status=2).stderr
