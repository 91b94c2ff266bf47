"""A pseudo-terminal for a command's standard streams."""

import os
import pty
import select
import termios

from . import wait_for


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.ours, (24, 80))
        self.shown = b""

    def read(self):
        """All that has been shown since the last typing."""
        while select.select([self.ours], [], [], 0)[0]:
            self.shown += os.read(self.ours, 65536)
        return self.shown.decode(errors="replace")

    def expect(self, text):
        wait_for(lambda: text in self.read())

    def type(self, keys):
        self.shown = b""
        os.write(self.ours, keys.encode())
