"""A FUSE filesystem that stalls, fails and loses power on request. `disk.py` runs and steers it.

    faulty_fs.py BACKING MOUNTPOINT CONTROL SUBTYPE

A file in CONTROL switches a fault on: `stall` (writes and syncs hang), `fail-write`, `fail-sync`, and
`record`. While that last one exists, the moment before each sync is saved in CONTROL/cuts/<time> as a
power cut would leave it: only synced bytes under synced names, and in every other image a seeded
choice of the unsynced writes too.
"""

import errno
import os
import random
import sys
import threading
import time
from pathlib import Path

import mfusepy

STAT_FIELDS = ("st_gid", "st_ino", "st_mode", "st_nlink", "st_size", "st_uid")
STATFS_FIELDS = ("f_bavail", "f_bfree", "f_blocks", "f_bsize", "f_frsize", "f_namemax")


class File:
    """What stable storage holds of one inode. The descriptor keeps its number from being reused."""

    def __init__(self, path):
        self.fd = os.open(path, os.O_RDONLY)
        self.sync()

    def sync(self):
        self.synced, self.unsynced = os.pread(self.fd, os.fstat(self.fd).st_size, 0), []

    def after_power_cut(self, survives):
        image = bytearray(self.synced)
        for offset, data in filter(survives, self.unsynced):
            image.extend(bytes(max(0, offset - len(image))))
            image[offset : offset + len(data)] = data
        return image


class FaultyFs(mfusepy.Operations):
    use_ns = True

    def __init__(self, backing, control):
        self.backing, self.control = backing, control
        self.mutex, self.random = threading.Lock(), random.Random(1)
        self.files, self.names, self.cuts = {}, {}, 0
        for folder, _, _ in os.walk(backing):
            self.sync_names(Path(folder))

    def real(self, path):
        return self.backing / path.lstrip("/")

    def file(self, path):
        inode = os.stat(path).st_ino
        return self.files.get(inode) or self.files.setdefault(inode, File(path))

    def sync_names(self, folder):
        self.names[folder] = {entry.name: self.file(entry) for entry in folder.iterdir() if entry.is_file()}

    def fault(self, name):
        while (self.control / "stall").exists():
            time.sleep(0.01)
        if (self.control / name).exists():
            raise mfusepy.FuseOSError(errno.EIO)

    def cut_power(self):
        if not (self.control / "record").exists():
            return
        self.cuts += 1
        chance, image = self.cuts % 2 / 2, self.control / "cuts" / str(time.monotonic())
        for folder, names in self.names.items():
            target = image / folder.relative_to(self.backing)
            target.mkdir(parents=True, exist_ok=True)
            for name, file in names.items():
                (target / name).write_bytes(file.after_power_cut(lambda _: self.random.random() < chance))

    def write(self, path, data, offset, fh):
        self.fault("fail-write")
        with self.mutex:
            self.files[os.fstat(fh).st_ino].unsynced.append((offset, data))
            return os.pwrite(fh, data, offset)

    def fsync(self, path, datasync, fh):
        self.fault("fail-sync")
        with self.mutex:
            self.cut_power()
            self.files[os.fstat(fh).st_ino].sync()
        return 0

    def fsyncdir(self, path, datasync, fh):
        self.fault("fail-sync")
        with self.mutex:
            self.cut_power()
            self.sync_names(self.real(path))
        return 0

    def statfs(self, path):
        """Also the way to ask for a power cut between syncs."""
        with self.mutex:
            self.cut_power()
        stat = os.statvfs(self.backing)
        return {field: getattr(stat, field) for field in STATFS_FIELDS}

    def open(self, path, flags, mode=0o600):
        fd = os.open(self.real(path), flags, mode)
        with self.mutex:
            self.file(self.real(path))
        return fd

    def create(self, path, mode, flags=None):
        return self.open(path, os.O_RDWR | os.O_CREAT, mode)

    def getattr(self, path, fh=None):
        stat = os.fstat(fh) if fh else os.lstat(self.real(path))
        times = {f"st_{kind}time": getattr(stat, f"st_{kind}time_ns") for kind in "acm"}
        return {**{field: getattr(stat, field) for field in STAT_FIELDS}, **times}

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self.real(path))]

    def readlink(self, path):
        return os.readlink(self.real(path))

    def truncate(self, path, length, fh=None):
        return os.truncate(fh or self.real(path), length) or 0

    def release(self, path, fh):
        return os.close(fh) or 0

    def mkdir(self, path, mode):
        return os.mkdir(self.real(path), mode) or 0

    def rmdir(self, path):
        return os.rmdir(self.real(path)) or 0

    def unlink(self, path):
        return os.unlink(self.real(path)) or 0

    def rename(self, old, new):
        return os.rename(self.real(old), self.real(new)) or 0

    def link(self, new, existing):
        return os.link(self.real(existing), self.real(new)) or 0

    def chmod(self, path, mode):
        return os.chmod(self.real(path), mode) or 0

    def chown(self, path, uid, gid):
        return os.chown(self.real(path), uid, gid) or 0


if __name__ == "__main__":
    backing, mountpoint, control = map(Path, sys.argv[1:4])
    mfusepy.FUSE(FaultyFs(backing, control), str(mountpoint), foreground=True, subtype=sys.argv[4] or False)
