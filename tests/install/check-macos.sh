#!/usr/bin/env bash
# Type-checks and lints the workspace for macOS, from Linux. Nothing is linked or run.
# It needs micromamba, for a Rust toolchain that has the macOS standard library.
set -euo pipefail
source "$(dirname "$0")/../env.sh"
cd "$REPO"

version=1.96.0
target=aarch64-apple-darwin
tools=$TEST_CACHE/conda/rust-macos
if [[ ! -d $tools/lib/rustlib/$target ]]; then
    micromamba create -q -y -p "$tools" -c conda-forge --no-deps \
        "rust=$version" "rust-std-$(uname -m)-unknown-linux-gnu=$version" "rust-std-$target=$version"
fi

# SQLite, zstd and ring compile C, which a type check does not need and which takes Apple's SDK.
cat >"$tools/bin/no-cc" <<'SCRIPT'
#!/bin/sh
while [ $# -gt 1 ]; do
    case $1 in -o | cq | cqD) : >"$2" ;; esac
    shift
done
SCRIPT
chmod +x "$tools/bin/no-cc"

export PATH=$tools/bin:$PATH CC_aarch64_apple_darwin=no-cc AR_aarch64_apple_darwin=no-cc SDKROOT=$tools
export CARGO_TARGET_DIR=$TEST_CACHE/target-macos CARGO_BUILD_BUILD_DIR=$TEST_CACHE/target-macos
cargo-clippy clippy --workspace --locked --target "$target" "$@" -- -D warnings
