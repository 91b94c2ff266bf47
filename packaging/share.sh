#!/bin/sh
# Writes the man pages and shell completions into a share folder.
#
#   packaging/share.sh HERMESCTL SHARE_FOLDER
set -eu

hermesctl=$1
share=$2

mkdir -p "$share/man/man1" "$share/bash-completion/completions" \
    "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
"$hermesctl" completions --man "$share/man/man1"
cp "$(dirname "$0")/man/hermesd.1" "$share/man/man1"
"$hermesctl" completions bash >"$share/bash-completion/completions/hermesctl"
"$hermesctl" completions zsh >"$share/zsh/site-functions/_hermesctl"
"$hermesctl" completions fish >"$share/fish/vendor_completions.d/hermesctl.fish"
