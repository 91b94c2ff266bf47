"""The deb and the units under a real systemd, in the guest of guest.sh. The tests run in order."""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import BIN, REPO, needs, needs_root, wait_for
from harness.hermes import hermes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200), needs_root, needs("systemd-nspawn"), needs("debootstrap")]

PYTHON = "~/.hermes/hermes-agent/venv/bin/python"

# Appends until its input closes, with no retry of its own, and then checks what was stored.
LOAD = """
import select, sys, time, uuid
from hermes_state import SessionDB
db, session, sent = SessionDB(), uuid.uuid4().hex, []
db.create_session(session, "cli")
while not select.select([sys.stdin], [], [], 0.005)[0]:
    sent.append(f"message {len(sent)}")
    db.append_message(session, "user", sent[-1])
    if len(sent) == 1:
        print("writing", flush=True)
assert [message["content"] for message in db.get_messages(session)] == sent
print(len(sent))
"""

SAVE = "import uuid, hermes_state; hermes_state.SessionDB().create_session(uuid.uuid4().hex, 'cli')"


class Guest:
    def __init__(self, init):
        self.init = init

    def command(self, script, user):
        enter = ["nsenter", "--target", self.init, "--all", "env", "-i", "PATH=/usr/sbin:/usr/bin"]
        login = f"export XDG_RUNTIME_DIR=/run/user/$(id -u); set -e; {script}"
        return [*enter, *(["runuser", "-l", user, "-c", login] if user else ["sh", "-ec", script])]

    def run(self, script, user=None, status=0):
        done = subprocess.run(self.command(script, user), input="", capture_output=True, text=True, timeout=300)
        assert status in (None, done.returncode), f"{script}: exit {done.returncode}\n{done.stdout}{done.stderr}"
        return (done.stdout if status == 0 else done.stdout + done.stderr).strip()

    def json(self, arguments, user):
        return json.loads(self.run(f"hermesctl --json {arguments} || [ $? = 1 ]", user))

    def add_user(self, user):
        self.run(f"useradd -m -s /bin/bash {user}; echo '{user} ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/{user}")
        venv = "~/.hermes/hermes-agent/venv"
        self.run(f"python3 -m venv --without-pip {venv}; cd {venv}/lib/*/site-packages; echo /opt/hermes >h.pth", user)
        self.save(user)

    def save(self, user):
        self.run(f'{PYTHON} -c "{SAVE}"', user)

    def show(self, name, unit="hermesd", user=None):
        return self.run(f"systemctl {'--user' if user else ''} show --value -p {name} {unit}", user)

    def wait_for_successor(self, pid, **unit):
        wait_for(lambda: self.show("MainPID", **unit) not in ("0", pid) and self.show("SubState", **unit) == "running")

    def wait_for_writes(self, user):
        def stored():
            return self.run("hermesctl --json sql 'SELECT max(id) FROM messages'", user)

        before = stored()
        wait_for(lambda: stored() != before)

    @contextmanager
    def python(self, code, user):
        command = self.command(f"exec {PYTHON} -c {shlex.quote(code)}", user)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout.readline()
                yield
            finally:
                print(f"{user}: {process.communicate(timeout=120)[0]}")
        assert process.returncode == 0


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    debs = tmp_path_factory.mktemp("debs")
    for revision in "12":
        subprocess.run(
            [REPO / "packaging/deb/build.sh", BIN, debs], env={**os.environ, "REVISION": revision}, check=True
        )
    binds = [f"--bind-ro={debs}:/debs", f"--bind-ro={hermes().site_packages}:/opt/hermes"]
    with subprocess.Popen([Path(__file__).with_name("guest.sh"), *binds], stdin=subprocess.DEVNULL) as nspawn:

        def init():
            assert nspawn.poll() is None
            children = subprocess.run(["pgrep", "-P", str(nspawn.pid), "-x", "systemd"], capture_output=True, text=True)
            return children.stdout.strip()

        try:
            guest = Guest(wait_for(init, timeout=900))
            wait_for(lambda: guest.run("systemctl is-system-running", status=None) in ("running", "degraded"))
            guest.run("dpkg -i /debs/hermesd_*-1_*.deb")
            yield guest
        finally:
            if nspawn.poll() is None and init():
                print(guest.run("journalctl --no-pager -n 80 -p notice", status=None))
            nspawn.terminate()


def test_the_package_brings_its_manuals_and_starts_nothing(guest):
    assert "--dry-run" in guest.run("man hermesctl-setup")
    assert "SIGHUP" in guest.run("man hermesd")
    guest.run("bash -c '. /usr/share/bash-completion/completions/hermesctl; complete -p hermesctl'")
    assert guest.show("ActiveState") == "inactive"


def test_the_system_unit_runs_as_the_owner_of_the_home(guest):
    guest.add_user("alice")
    guest.run("sudo hermesctl setup --system --dry-run; ! ls /etc/systemd/system/hermesd* ~/.hermes/hermesd", "alice")
    guest.run("sudo hermesctl setup --system", "alice")
    assert json.loads(guest.run("sudo hermesctl setup --system --json", "alice"))["status"] == "unchanged"
    assert guest.json("setup", "alice")["status"] == "unchanged"
    guest.run("systemctl stop hermesd hermesd.socket; systemctl start hermesd; systemctl is-enabled hermesd")
    assert guest.run(f"ps -o user= -p {guest.show('MainPID')}") == "alice"
    assert len(guest.json("sessions list", "alice")) == 1
    assert guest.run("find /home/alice ! -user alice") == ""
    assert "sudo hermesctl uninstall --system" in guest.run("hermesctl uninstall", "alice", status=1)


def test_a_further_user_gets_an_instance_and_only_their_own_socket(guest):
    guest.add_user("bob")
    guest.run("hermesctl setup --system --home /home/bob/.hermes")
    assert guest.show("User", "hermesd@bob") == "bob"
    guest.save("bob")
    assert len(guest.json("sessions list", "bob")) == 2
    guest.run("hermesctl --socket /run/hermesd/hermesd.sock sessions list", "bob", status=3)


def test_plain_setup_installs_a_user_unit(guest):
    guest.add_user("carol")
    guest.run("loginctl enable-linger carol; systemctl start user@$(id -u carol)")
    assert guest.json("setup", "carol")["service"] == "systemd-user"
    guest.run("systemctl --user stop hermesd hermesd.socket; systemctl --user start hermesd", "carol")
    assert len(guest.json("sessions list", "carol")) == 1


def test_a_second_home_gets_a_unit_of_its_own(guest):
    home = shlex.quote('/home/carol/100% "odd" $home')
    pid = guest.show("MainPID", user="carol")
    assert guest.json(f"--home {home} setup", "carol")["service"] == "systemd-user"
    assert guest.json(f"--home {home} sessions list", "carol") == []
    guest.run(f"hermesctl --home {home} uninstall", "carol")
    assert guest.show("MainPID", user="carol") == pid
    guest.save("carol")


def test_the_programs_and_the_home_may_have_any_path(guest):
    odd = shlex.quote('/home/carol/it\'s "100%h" \\ ${HOME}\nx')
    guest.run(f"mkdir -p {odd}/bin; cp /usr/bin/*hermes* {odd}/bin", "carol")
    hermesctl = f"{odd}/bin/hermesctl --home {odd}/home"
    assert json.loads(guest.run(f"{hermesctl} setup --json", "carol"))["service"] == "systemd-user"
    assert "stale" not in guest.run(f"{hermesctl} doctor", "carol", status=None)
    guest.run(f"{hermesctl} uninstall; rm -r {odd}", "carol")


@pytest.mark.parametrize("user", ["alice", "carol"])
def test_the_hardened_daemon_sees_holders_and_restores_the_bridge(guest, user):
    hold = "import os, sys; f = open(os.path.expanduser('~/.hermes/state.db')); print(flush=True); sys.stdin.read()"
    with guest.python(hold, user):
        assert any("python" in holder["command"] for holder in guest.json("doctor", user)["holders"])
    loader = "~/.hermes/plugins/model-providers/hermesd/__init__.py"
    guest.run(f"rm {loader}", user)
    wait_for(lambda: guest.run(f"test -e {loader} && echo back || true", user) == "back")


@pytest.mark.parametrize(("user", "manager"), [("alice", None), ("carol", "carol")])
def test_no_write_fails_through_reload_kill_watchdog_and_stop(guest, user, manager):
    systemctl = "systemctl --user" if manager else "systemctl"
    folder = f"{'~/.config/systemd/user' if manager else '/etc/systemd/system'}/hermesd.service.d"
    guest.run(f"printf '[Service]\\nWatchdogSec=6\\n' >{folder}/test.conf; {systemctl} daemon-reload", manager)
    # Hermes starts before the daemon does.
    guest.run(f"{systemctl} stop hermesd", manager)
    with guest.python(LOAD, user):
        pid = guest.show("MainPID", user=manager)
        guest.run(f"{systemctl} reload hermesd", manager)
        wait_for(lambda: "settings reloaded" in guest.run(f"journalctl _PID={pid}"))
        assert guest.show("MainPID", user=manager) == pid

        for upset in ("kill -KILL {}", "kill -STOP {}", f"{systemctl} restart hermesd", f"{systemctl} stop hermesd"):
            pid = guest.show("MainPID", user=manager)
            guest.run(upset.format(pid), manager)
            guest.wait_for_successor(pid, user=manager)
            guest.wait_for_writes(user)
    assert "Watchdog timeout" in guest.run(f"journalctl {'_UID=$(id -u carol)' if manager else '-u hermesd'}")

    guest.run(f"rm {folder}/test.conf; {systemctl} daemon-reload; {systemctl} stop hermesd", manager)
    assert guest.show("Result", user=manager) == "success"
    assert guest.run(f"stat -c %s /home/{user}/.hermes/state.db-wal") == "0"


@pytest.mark.parametrize(("user", "manager"), [("alice", None), ("carol", "carol")])
def test_a_cron_job_outlives_a_restart(guest, user, manager):
    script = "touch ~/started; until [ -e ~/go ]; do sleep 0.1; done; echo done >>~/finished"
    guest.run(f"mkdir -p .hermes/scripts; echo '{script}' >.hermes/scripts/job.sh", user)
    guest.run(
        "hermesctl cron create 'every 1h' --name job --no-agent --script job.sh; hermesctl cron run --no-wait job", user
    )
    wait_for(lambda: "started" in guest.run("ls", user))
    guest.run(f"systemctl {'--user' if manager else ''} restart hermesd", manager)
    guest.run("touch go", user)
    wait_for(lambda: "completed" in guest.run("hermesctl cron runs job", user))
    assert guest.run("cat finished", user) == "done"


def test_a_unit_that_names_a_moved_program_is_stale(guest):
    guest.run("mkdir old; cp /usr/bin/hermesd /usr/bin/hermesctl old; cp /usr/bin/libhermesd* old || true", "carol")
    guest.run("old/hermesctl setup; mv old new", "carol")
    wait_for(lambda: "stale" in guest.run("hermesctl status", "carol", status=None))
    guest.run("systemctl --user stop hermesd", "carol")
    assert "stale" in guest.run("hermesctl status", "carol", status=3)
    guest.run("hermesctl setup", "carol")
    assert "stale" not in guest.run("hermesctl status", "carol", status=None)


def test_an_upgrade_under_load_fails_no_write(guest):
    guest.add_user("dave")
    guest.run("hermesctl setup --service on-demand", "dave")
    users = ("alice", "bob", "carol", "dave")
    with guest.python(LOAD, "alice"), guest.python(LOAD, "carol"), guest.python(LOAD, "dave"):
        before = [guest.json("daemon status", user)["pid"] for user in users]
        assert "should run" not in guest.run("dpkg -i /debs/hermesd_*-2_*.deb 2>&1")
        after = [guest.json("daemon status", user)["pid"] for user in users]
    assert not set(before) & set(after)


def test_removal_keeps_the_data_and_leaves_hermes_able_to_write(guest):
    count = "import hermes_state; print(hermes_state.SessionDB().session_count())"
    before = {user: int(guest.run(f'{PYTHON} -c "{count}"', user)) for user in ("alice", "bob", "carol", "dave")}
    assert "could not" not in guest.run("dpkg --purge hermesd 2>&1")
    guest.run("pgrep -x hermesd", status=1)
    places = "/etc/systemd /home/*/.config /home/*/.hermes/hermes-agent"
    assert guest.run(f"find {places} -name 'hermesd*'") == ""
    for user, sessions in before.items():
        guest.save(user)
        assert int(guest.run(f'{PYTHON} -c "{count}"', user)) == sessions + 1
