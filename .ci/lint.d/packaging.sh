#!/usr/bin/env bash
# Checks the release workflow and the scripts that install and package.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! command -v actionlint >/dev/null || ! command -v shellcheck >/dev/null; then
    echo "packaging: skipped, because actionlint and shellcheck are not installed" >&2
    exit
fi
actionlint .github/workflows/*.yml
shellcheck packaging/*.sh packaging/deb/{build.sh,each-home,postinst,prerm,postrm}
