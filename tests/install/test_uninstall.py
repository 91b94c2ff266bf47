"""What uninstall must not leave behind."""

import os
import signal


def test_the_bridge_stays_while_a_daemon_out_of_reach_holds_the_fence(machine, daemon, home):
    installed = machine.install_hermes()
    machine.ctl("setup", "--service", "external", "--no-backup")
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    daemon.socket.unlink()
    assert "cannot be stopped from here" in machine.ctl("uninstall", status=1).stderr
    assert machine.record["service"] == "external" and (installed.site_packages / "hermesd.pth").exists()
