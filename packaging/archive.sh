#!/bin/sh
# Packs hermesd and hermesctl into a release's archive for this machine, and prints its path.
# packaging/install.sh looks for that name in the release's SHA256SUMS.
#
#   packaging/archive.sh BINARY_FOLDER OUTPUT_FOLDER
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
binaries=${1:?usage: archive.sh BINARY_FOLDER OUTPUT_FOLDER}
output=${2:?usage: archive.sh BINARY_FOLDER OUTPUT_FOLDER}

version=$("$binaries/hermesd" --version)
platform=$(uname -sm | sed 's/^Linux /linux-/; s/^Darwin /macos-/; s/arm64$/aarch64/')
name=hermesd-${version#hermesd }-$platform
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

mkdir -p "$work/$name/bin" "$output"
cp "$binaries/hermesd" "$binaries/hermesctl" "$work/$name/bin"
cp -R "$checkout/LICENSE" "$checkout/README.md" "$checkout/docs" "$work/$name"
"$checkout/packaging/share.sh" "$binaries/hermesctl" "$work/$name/share"
(cd "$work" && tar -czf - "$name") >"$output/$name.tar.gz"
printf '%s\n' "$output/$name.tar.gz"
