"""Filesystems that misbehave, mounted over a test's home."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from . import wait_for

needs_fuse = pytest.mark.skipif(
    not (os.access("/dev/fuse", os.W_OK) and shutil.which("fusermount3")), reason="needs /dev/fuse and fusermount3"
)


class FaultyDisk:
    """Puts `faulty_fs.py` under a folder, keeping what is in it. A subtype makes it a `fuse.SUBTYPE` mount."""

    def __init__(self, folder, subtype=""):
        self.folder, self.subtype = Path(folder), subtype
        self.backing, self.control = (self.folder.with_name(self.folder.name + end) for end in (".backing", ".control"))

    def __enter__(self):
        self.folder.rename(self.backing)
        self.folder.mkdir()
        self.control.mkdir()
        script = Path(__file__).with_name("faulty_fs.py")
        self.server = subprocess.Popen([sys.executable, script, self.backing, self.folder, self.control, self.subtype])
        wait_for(self.folder.is_mount)
        return self

    def __exit__(self, *_):
        subprocess.run(["fusermount3", "-uz", self.folder], check=True)
        self.server.kill()
        self.server.wait()

    @contextmanager
    def fault(self, name):
        """`stall`, `fail-write`, `fail-sync` or `record`, for the length of a `with`."""
        (self.control / name).touch()
        try:
            yield
        finally:
            (self.control / name).unlink()

    def power_cuts(self):
        """Each recorded image, with its time on the monotonic clock."""
        return sorted((float(image.name), image) for image in (self.control / "cuts").iterdir())


@contextmanager
def small_disk(folder, size):
    """An empty tmpfs. Needs root."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def fill(path):
    """Write `path` until its filesystem has no room."""
    with pytest.raises(OSError, match="No space"), open(path, "wb", buffering=0) as filler:
        for _ in range(100_000):
            filler.write(bytes(4096))
