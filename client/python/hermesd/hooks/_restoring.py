"""Splits Hermes's zip files and snapshots into the daemon's part and Hermes's, and restores the former."""

import copy
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hermesd import homes
from hermesd.errors import Error
from hermesd.hooks import client_of

_MEMBER = re.compile(r"(?P<home>(?:profiles/[^/]+/)?)(?P<file>(?P<main>[ -~]+?)(?:-wal|-shm|-journal)?)")
_OF_DAEMON = re.compile(r"hermesd/|profiles/\.hermesd/|(?:profiles/[^/]+/)?cron/\.hermesd-", re.IGNORECASE)


def _owner(target: str, member: str) -> tuple[homes.Home, str] | None:
    """If the daemon is to restore this file of an archive: the home, and the file's name in it."""
    match = _MEMBER.fullmatch(os.path.normpath(member))
    if match is None:
        return None
    home = homes.Home(os.path.abspath(os.path.join(target, match["home"])))
    if not home.is_served():
        return None
    from hermesd import _native

    is_owned = match["file"] == "cron/jobs.json" or _native.role(match["main"], home.path == home.root)
    return (home, match["file"]) if is_owned else None


def _restore(home: homes.Home, folder: str | Path) -> str:
    request = {"profile": home.profile, "source": {"name": os.path.abspath(folder)}, "only": "all"}
    with client_of(home.root).stream("Backups/RestoreBackup", request) as replies:
        for reply in replies:
            if result := reply.get("result"):
                if homes.STATE in result["files"]:
                    _migrate(Path(home.path, homes.STATE))
                kept = f"; what it replaced is in backup {result['kept_backup']}" if result["kept_backup"] else ""
                files = ", ".join(result["files"]) or "nothing"
                return "\n".join([f"hermesd restored {files} of profile {home.profile}{kept}", *result["notes"]])
    raise Error("INTERNAL", "the restore ended without a result", "Run `hermesctl doctor`.")


def _migrate(store: Path) -> None:
    """The copy may have an older schema, and processes that are running migrate only as they start."""
    try:
        from hermes_state import SessionDB

        SessionDB(store).close()
    except Exception as error:  # the restore stands, and the next Hermes to start migrates it
        logging.getLogger("hermesd").warning("Hermes could not open the restored %s: %s", store, error)


def members_for_hermes(archive: zipfile.ZipFile, prefix: str, target: str) -> list[str]:
    def is_for_hermes(member: str) -> bool:
        # The daemon's files describe the machine that the archive was made on. A new one takes the settings.
        if member == "hermesd/config.toml":
            return not os.path.exists(os.path.join(target, member))
        return not _OF_DAEMON.match(os.path.normpath(member)) and _owner(target, member) is None

    return [name for name in archive.namelist() if is_for_hermes(name.removeprefix(prefix))]


def import_owned(
    args: Any,
    target: str,
    validate: Callable[[zipfile.ZipFile], tuple[bool, str]],
    detect_prefix: Callable[[zipfile.ZipFile], str],
) -> Any:
    """Restores the daemon's part of `hermes import`, or exits. Returns the arguments for Hermes's part."""
    path = Path(args.zipfile).expanduser()
    if not zipfile.is_zipfile(path):
        return args  # Hermes says what is wrong
    with zipfile.ZipFile(path) as archive:
        prefix = detect_prefix(archive)
        owned = {name: owner for name in archive.namelist() if (owner := _owner(target, name.removeprefix(prefix)))}
        if not owned or not validate(archive)[0]:
            return args
        if not args.force and not _confirmed(target):
            sys.exit("Aborted.")
        try:
            _restore_members(archive, owned)
        except (Error, OSError, zipfile.BadZipFile) as error:
            sys.exit(f"Error: {error}\nNo further file was imported.")
    confirmed = copy.copy(args)
    confirmed.force = True
    return confirmed


def _confirmed(target: str) -> bool:
    print(f"Importing will replace the sessions, cron jobs and configuration in {target}.")
    try:
        return input("Continue? [y/N] ").strip().lower() in ("y", "yes")
    except (EOFError, KeyboardInterrupt):
        return False


def _restore_members(archive: zipfile.ZipFile, owned: dict[str, tuple[homes.Home, str]]) -> None:
    by_profile = {home.profile: home for home, _ in owned.values()}
    # Not the system's temporary folder: the daemon may have a private one, and stores are large.
    root = next(iter(by_profile.values())).root
    with tempfile.TemporaryDirectory(prefix="import-", dir=os.path.join(root, "hermesd")) as scratch:
        for name, (home, file) in owned.items():
            copy_path = Path(scratch, home.profile, file)
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            with archive.open(name) as source, copy_path.open("wb") as destination:
                shutil.copyfileobj(source, destination)
        for home in by_profile.values():
            os.makedirs(home.path, exist_ok=True)
            print(_restore(home, Path(scratch, home.profile)))


def restore_snapshot(home: homes.Home, snapshots: Path, name: str, stock: Callable[[str], Any]) -> Any:
    """`stock` restores the snapshot of a given name, and is shown one without the daemon's files."""
    folder = snapshots / name
    if name in ("", ".", "..") or os.sep in name or not (folder / "manifest.json").is_file():
        return False
    manifest = json.loads((folder / "manifest.json").read_text("utf-8-sig"))
    files = manifest.get("files", {})
    others = {file: size for file, size in files.items() if _owner(home.path, file) is None}
    if len(others) == len(files):
        return stock(name)
    log = logging.getLogger("hermesd")
    try:
        log.info("%s", _restore(home, folder))
    except Error as error:
        log.error("Snapshot %s was not restored: %s", name, error)
        return False
    if not others:
        return True

    def not_for_hermes(parent: str, entries: list[str]) -> list[str]:
        return [entry for entry in entries if _owner(home.path, os.path.relpath(Path(parent, entry), folder))]

    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=snapshots) as rest:
        shutil.copytree(folder, rest, symlinks=True, ignore=not_for_hermes, dirs_exist_ok=True)
        Path(rest, "manifest.json").write_text(json.dumps(manifest | {"files": others}), "utf-8")
        return stock(os.path.basename(rest))
