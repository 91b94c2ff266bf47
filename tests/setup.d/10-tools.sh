# pytest, the Python linters, and the programs that many tests use.
if ! cmp -s tests/requirements.txt "$TEST_CACHE/tools/requirements.txt"; then
    python3 -m venv "$TEST_CACHE/tools"
    "$TEST_CACHE/tools/bin/pip" install -q -r tests/requirements.txt
    cp tests/requirements.txt "$TEST_CACHE/tools/requirements.txt"
fi
need_debian fusermount3 fuse3
need_debian ip iproute2
need_debian sqlite3 sqlite3
need_debian strace strace
need_conda grpcurl grpcurl
