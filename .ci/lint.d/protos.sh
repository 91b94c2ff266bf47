#!/usr/bin/env bash
# Lints the API, and checks that it breaks no client of the last release.
set -euo pipefail
cd "$(dirname "$0")/../.."

buf lint

# Before the first release, the commit this change builds on stands in for it: the point where the
# branch left main, or on main itself the commit before.
baseline() {
    git describe --tags --abbrev=0 --match 'v[0-9]*' HEAD 2>/dev/null && return
    local main base
    for main in origin/main main; do
        if base=$(git merge-base HEAD "$main" 2>/dev/null) && [ "$base" != "$(git rev-parse HEAD)" ]; then
            echo "$base"
            return
        fi
    done
    if git diff --quiet HEAD -- proto 2>/dev/null; then
        git rev-parse --verify --quiet HEAD~1
    else
        git rev-parse --verify --quiet HEAD 2>/dev/null
    fi
}

if ! against=$(baseline); then
    echo "buf breaking: skipped, because this checkout has no history to compare with" >&2
    exit
fi
old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$against" proto | tar -x -C "$old"
echo "buf breaking: against $against"
buf breaking --against "$old/proto"
