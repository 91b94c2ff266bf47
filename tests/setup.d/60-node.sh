# Chromium for the dashboard's tests, and the npm packages that build and check the TypeScript.
need_debian chromium chromium
if ! command -v npm >/dev/null; then
    echo "npm is not installed; the TypeScript client's tests will be skipped" >&2
    exit 0
fi
for package in client/typescript client/typescript/example client/dashboard; do
    if [[ ! $package/node_modules/.package-lock.json -nt $package/package-lock.json ]]; then
        (cd "$package" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error)
    fi
done
