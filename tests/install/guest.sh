#!/usr/bin/env bash
# Boots a throwaway Debian with a real systemd, in namespaces of its own and with no network.
# Arguments go to systemd-nspawn. It needs root, debootstrap and systemd-container.
#
# test_systemd.py drives it:  sudo tests/run -m slow tests/install/test_systemd.py
set -euo pipefail
source "$(dirname "$0")/../env.sh"

image=$TEST_CACHE/debian-bookworm
if [[ ! -d $image ]]; then
    rm -rf "$image.partial"
    debootstrap --variant=minbase \
        --include=systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,python3,python3-venv,sudo,procps,man-db \
        bookworm "$image.partial" >&2
    mv "$image.partial" "$image"
fi

# On a host without systemd there is no manager to ask for a scope.
[[ -d /run/systemd/system ]] || set -- --keep-unit "$@"
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --quiet --boot --directory "$image" --volatile=overlay \
    --machine "hermesd-test-$$" --register=no --private-network --link-journal=no --console=pipe "$@"
