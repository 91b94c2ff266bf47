#!/bin/sh
# Installs hermesd for the current user, sets it up and lists the sessions. It builds the checkout,
# unless RELEASE or BINARIES is set. Arguments go to `hermesctl setup`.
#
#   RELEASE     a folder or a URL with a release's SHA256SUMS and its archive for this machine
#   BINARIES    a folder with hermesd and hermesctl
#   PREFIX      where to install; the programs go to $PREFIX/bin (default: ~/.local)
set -eu

bin=${PREFIX:-$HOME/.local}/bin

fail() {
    printf 'install.sh: %s\nNothing was installed.\n' "$1" >&2
    exit 1
}

# Sets BINARIES.
build() {
    checkout=$(cd "$(dirname "$0")/.." && pwd)
    [ -f "$checkout/packaging/install.sh" ] ||
        fail "this is not a checkout. Set RELEASE to the folder or URL of a release's files."
    command -v cargo >/dev/null ||
        fail "cargo is not on PATH. Install Rust 1.95 or later, or set RELEASE."
    target=${CARGO_TARGET_DIR:-$checkout/target}
    (cd "$checkout" && cargo build --release --locked --target-dir "$target")
    BINARIES=$(cd "$checkout" && cd "$target/release" && pwd)
}

# Copies one file of the release into $work, so that what is checked is what is unpacked.
fetch() {
    from=${RELEASE%/}/$1
    case $from in
    https://* | http://*)
        command -v curl >/dev/null || fail "curl is not on PATH. Install it, or download the files into a folder."
        # A redirect never leads from HTTPS to HTTP.
        curl --fail --silent --show-error --globoff --location --proto-redir "=https,${from%%:*}" \
            --connect-timeout 30 --speed-limit 1 --speed-time 60 --output "$work/$1" "$from"
        ;;
    *) cp -- "$from" "$work/$1" ;;
    esac || fail "cannot get $from"
}

# Sets BINARIES. packaging/archive.sh names the archives.
unpack_release() {
    [ -n "$RELEASE" ] || fail "RELEASE is empty. Give it a folder or a URL, or unset it to build."
    [ -z "${BINARIES:-}" ] || fail "both RELEASE and BINARIES are set. Unset one."
    platform=$(uname -sm | sed 's/^Linux /linux-/; s/^Darwin /macos-/; s/arm64$/aarch64/')
    fetch SHA256SUMS
    # The first `tr` drops a byte-order mark and carriage returns.
    listed=$(LC_ALL=C tr -d '\357\273\277\r' <"$work/SHA256SUMS" | LC_ALL=C tr '\t*' '  ' |
        LC_ALL=C grep -E "^[0-9A-Fa-f]{64} +hermesd-[0-9A-Za-z.+-]+-$platform\.tar\.gz$") ||
        fail "$RELEASE: SHA256SUMS has no sum of an archive for $platform."
    [ "$(echo "$listed" | wc -l)" -eq 1 ] ||
        fail "$RELEASE: SHA256SUMS lists several archives for $platform. Keep one release in a folder."
    archive=${listed##* }
    expected=$(echo "${listed%% *}" | tr A-F a-f)

    fetch "$archive"
    case $platform in
    macos-*) actual=$(shasum -a 256 <"$work/$archive") ;;
    *) actual=$(sha256sum <"$work/$archive") ;;
    esac
    [ "${actual%% *}" = "$expected" ] ||
        fail "the SHA-256 of $archive is ${actual%% *}, but SHA256SUMS says $expected."
    echo "Checked the SHA-256 of $archive"

    (cd "$work" && tar -xozf "$archive") || fail "cannot unpack $archive"
    BINARIES=$work/${archive%.tar.gz}/bin
}

case " $* " in
*" --help "* | *" -h "*)
    sed -n '2,7s/^# \{0,1\}//p' "$0"
    exit
    ;;
esac

work=$(mktemp -d)
trap 'rm -rf "$work" "$bin/.hermesd.new" "$bin/.hermesctl.new"' EXIT
trap 'exit 1' HUP INT TERM

if [ -n "${RELEASE+set}" ]; then
    unpack_release
elif [ -z "${BINARIES:-}" ]; then
    build
fi

case " $* " in
*" --dry-run "*)
    printf 'Would install hermesd and hermesctl in %s\n' "$bin"
    "$BINARIES/hermesctl" setup "$@"
    exit
    ;;
esac

# Both programs must run here before either replaces an installed one.
mkdir -p "$bin"
for program in hermesd hermesctl; do
    install -m 755 "$BINARIES/$program" "$bin/.$program.new" || fail "cannot copy $program to $bin"
    "$bin/.$program.new" --version >/dev/null || fail "this $program does not run on this machine."
done
for program in hermesd hermesctl; do
    # By rename, since the old program may be running.
    cmp -s "$bin/.$program.new" "$bin/$program" || mv -f "$bin/.$program.new" "$bin/$program"
done
printf 'Installed hermesd and hermesctl in %s\n' "$bin"

"$bin/hermesctl" setup "$@"

home=
while [ $# -gt 0 ]; do
    case $1 in
    --home) home=$2 ;;
    --home=*) home=${1#--home=} ;;
    esac
    shift
done
echo
"$bin/hermesctl" ${home:+--home "$home"} sessions list

case ":$PATH:" in
*":$bin:"*) ;;
*) printf '\nAdd %s to PATH to run hermesctl by name.\n' "$bin" ;;
esac
