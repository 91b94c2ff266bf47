#!/bin/sh
# Builds hermesd, installs it for the current user, sets it up and lists the sessions.
# Arguments go to `hermesctl setup`.
#
#   PREFIX      where to install; the programs go to $PREFIX/bin (default: ~/.local)
#   BINARIES    a folder with hermesd and hermesctl, to install those and skip the build
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
bin=${PREFIX:-$HOME/.local}/bin

case " $* " in
*" --help "* | *" -h "*)
    sed -n '2,6s/^# \{0,1\}//p' "$0"
    exit
    ;;
esac

if [ -z "${BINARIES:-}" ]; then
    if ! command -v cargo >/dev/null; then
        echo "install.sh: cargo is not on PATH. Install Rust 1.95 or later, then run this again." >&2
        exit 1
    fi
    target=${CARGO_TARGET_DIR:-$checkout/target}
    (cd "$checkout" && cargo build --release --locked --target-dir "$target")
    BINARIES=$(cd "$checkout" && cd "$target/release" && pwd)
fi

case " $* " in
*" --dry-run "*)
    echo "Would install hermesd and hermesctl in $bin"
    exec "$BINARIES/hermesctl" setup "$@"
    ;;
esac

mkdir -p "$bin"
for program in hermesd hermesctl; do
    if ! cmp -s "$BINARIES/$program" "$bin/$program"; then
        # By rename, since the old program may be running.
        install -m 755 "$BINARIES/$program" "$bin/.$program.new"
        mv -f "$bin/.$program.new" "$bin/$program"
    fi
done
echo "Installed hermesd and hermesctl in $bin"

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
