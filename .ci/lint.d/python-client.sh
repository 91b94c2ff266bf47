mypy --strict --config-file client/python/pyproject.toml client/python/hermesd client/python/generate.py
library=$(ls "${CARGO_TARGET_DIR:-target}"/debug/libhermesd_native.{so,dylib} 2>/dev/null || true)
python3 client/python/generate.py --check "$library"
