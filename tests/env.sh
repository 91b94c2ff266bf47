# Sourced by the scripts that test and lint: where their tools are kept, and how to get more.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export REPO
export TEST_CACHE=${TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hermesd-tests}
export PATH=$TEST_CACHE/bin:$TEST_CACHE/tools/bin:$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1

# need_debian PROGRAM PACKAGE...: installs the packages unless the program is there.
need_debian() {
    command -v "$1" >/dev/null && return
    local as_root=()
    [[ $EUID -eq 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${@:2}" >/dev/null
}

# need_conda PROGRAM PACKAGE: the same from conda-forge. Without micromamba, its tests are skipped.
need_conda() {
    command -v "$1" >/dev/null && return
    if ! command -v micromamba >/dev/null; then
        echo "neither $1 nor micromamba is installed; tests that need $1 will be skipped" >&2
        return
    fi
    micromamba create -q -y -p "$TEST_CACHE/conda/$2" -c conda-forge "$2" >/dev/null &&
        ln -sf "$TEST_CACHE/conda/$2/bin/$1" "$TEST_CACHE/bin/$1"
}

export -f need_debian need_conda
