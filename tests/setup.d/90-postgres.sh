# The server that the tests of sync start, and a pooler to put in front of it.
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || need_debian initdb postgresql
need_debian pgbouncer pgbouncer
need_debian openssl openssl
