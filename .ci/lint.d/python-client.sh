mypy --strict --config-file client/python/pyproject.toml client/python/hermesd client/python/generate.py
mypy --strict --config-file client/python/pyproject.toml docs/generate.py
# The scripts that the Rust programs embed.
git ls-files -z 'daemon/*.py' 'client/ctl/*.py' |
    MYPYPATH=client/python xargs -0 mypy --strict --config-file client/python/pyproject.toml
library=$(ls "${CARGO_TARGET_DIR:-target}"/debug/libhermesd_native.{so,dylib} 2>/dev/null || true)
python3 client/python/generate.py --check "$library"
