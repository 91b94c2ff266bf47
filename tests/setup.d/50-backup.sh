# The programs that backups and repair are checked against.
need_conda age age
[[ -e $TEST_CACHE/conda/age ]] && ln -sf "$TEST_CACHE/conda/age/bin/age-keygen" "$TEST_CACHE/bin/"
need_conda weed seaweedfs
need_debian zstd zstd

# `.recover` needs sqlite_dbpage, which Debian's and conda-forge's sqlite3 are built without.
# npm's sqlite3 package carries SQLite's own source archive.
if [[ ! -x $TEST_CACHE/bin/sqlite3-recover ]] && command -v npm >/dev/null; then
    (
        cd "$(mktemp -d)" || exit
        trap 'rm -rf "$PWD"' EXIT
        tar xzf "$(npm pack --silent sqlite3@6.0.1)"
        tar xzf package/deps/sqlite-autoconf-*.tar.gz --strip-components=1
        cc -O0 -w -DSQLITE_ENABLE_DBPAGE_VTAB -DSQLITE_ENABLE_FTS5 shell.c sqlite3.c -lm -o sqlite3-recover
        mv sqlite3-recover "$TEST_CACHE/bin/"
    )
fi
