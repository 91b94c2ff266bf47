"""A wall clock of a test's own, which libfaketime shows to a daemon and to the processes that it starts."""

import time
from pathlib import Path

LIBRARY = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


class FakeClock:
    def __init__(self, folder):
        self.file = folder / "offset"
        self.prefix = ["env", f"LD_PRELOAD={LIBRARY}"]
        self.env = {
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def show(self, at):
        """`at` must not be in the real past: an alarm set there would ring without end."""
        self.file.with_suffix(".new").write_text(f"+{max(at - time.time(), 0):.3f}\n")
        self.file.with_suffix(".new").replace(self.file)
