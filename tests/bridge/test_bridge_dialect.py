"""What SQL and `sqlite3` offer a stock Hermes, they offer through the bridge."""

import pytest

OPEN = """
    db, plain = sqlite3.connect(SHARED), sqlite3.connect(":memory:")
    for each in (db, plain):
        each.executescript("CREATE TABLE t(n, name); INSERT INTO t VALUES (1, 'a'), (2, 'B'), (3, 'c'), (4, 'd')")
    def outcome(code, db):
        try:
            return eval(code)
        except Exception as error:
            return type(error).__name__
"""


@pytest.fixture
def run(daemon, python):
    run = python()
    run(OPEN)
    return run


def test_calls_give_what_they_give_on_another_database(run):
    run("""
        class Holder:
            connect = sqlite3.connect
        class Mine(sqlite3.Cursor):
            pass
        for each in (db, plain):
            each.execute("CREATE VIEW doubled AS SELECT twice(n) FROM t")
            each.create_function("regexp", 2, lambda pattern, text: text in pattern)
            each.create_function("LIKE", 2, lambda pattern, text: text != pattern)
            each.create_function("twice", 1, lambda n: 2 * n)
    """)
    for code, expected in [
        ("Holder().connect(':memory:').execute('SELECT 1').fetchone()", [1]),
        ("sqlite3.Cursor(db).execute('SELECT count(*) FROM t').fetchone()", [4]),
        ("Mine(db).execute('SELECT 1').fetchone(), isinstance(Mine(db), Mine)", [[1], True]),
        ("isinstance(db.cursor(), sqlite3.Cursor), isinstance(db.cursor(), Mine)", [True, False]),
        ("db.cursor(Mine).execute('SELECT 1').fetchone()", [1]),
        ("db.execute(\"SELECT n FROM t WHERE name REGEXP 'ac'\").fetchall()", [[1], [3]]),
        ("db.execute(\"SELECT n FROM t WHERE name NOT like 'a'\").fetchall()", [[1]]),
        ("db.execute('SELECT * FROM doubled').fetchone()", [2]),
        ("db.execute(\"UPDATE t SET name = 'like twice(1)' WHERE n = 4 -- like\").rowcount", 1),
        ("db.execute('SELECT n FROM t').fetchmany(None)", "TypeError"),
    ]:
        assert run(f"outcome({code!r}, db), outcome({code!r}, plain)") == [expected, expected], code
    for size in (0, -1, 2**40):
        code = f"db.execute('SELECT n FROM t').fetchmany({size})"
        assert run(f"outcome({code!r}, db)") == run(f"outcome({code!r}, plain)"), code
    # SQLite's own LIKE would pick other rows.
    assert run.fails("db.executescript(\"DELETE FROM t WHERE name LIKE 'a'\")").startswith("NotSupportedError")


def test_the_daemon_has_the_options_of_other_builds(run):
    math = "SELECT sqrt(16), pow(2, 3), ln(1), floor(2.5), median(n), geopoly_area('[[0,0],[2,0],[0,2],[0,0]]') FROM t"
    assert run(f"db.execute({math!r}).fetchone()") == [4, 8, 0, 2, 2.5, 2]
    many = 'db.execute(f\'SELECT count(*) FROM t WHERE n IN ({",".join("?" * 250_000)})\', [2] * 250_000)'
    assert run(f"{many}.fetchone()") == [1]


@pytest.mark.parametrize("how", ["execute", "script"])
def test_a_delete_or_update_can_have_a_limit(run, how):
    for sql, parameters, left in [
        ("DELETE FROM t LIMIT 1", (), [2, 3, 4]),
        ("delete from main.t as x where x.n > ? order by n desc limit ? -- limit", (1, 2), [1, 2]),
        ("DELETE FROM t WHERE n IN (SELECT n FROM t LIMIT 3) RETURNING n ORDER BY n LIMIT 1 OFFSET 2", (), [1, 2, 4]),
        ("WITH c(m) AS (VALUES (2)) DELETE FROM t WHERE n > (SELECT m FROM c) LIMIT :limit", {"limit": 1}, [1, 2, 4]),
        ("UPDATE OR IGNORE t SET n = ? WHERE name <> '; limit' ORDER BY n DESC LIMIT ?", (9, 1), [1, 2, 3, 9]),
    ]:
        if how == "execute":
            run(f"db.execute('BEGIN').execute({sql!r}, {parameters!r}).fetchall()")
        elif parameters:
            continue
        else:
            run(f"db.executescript('BEGIN; ' + {sql!r} + '; DELETE FROM t WHERE n = 4 LIMIT 1')")
            left = left[:-1]
        assert run("[n for n, in db.execute('SELECT n FROM t ORDER BY n')]") == left, sql
        run("db.rollback()")
    for sql in (
        *("DELETE FROM t LIMIT", "DELETE FROM t LIMIT 1) OR (1", "DELETE FROM t LIMIT 1 WHERE n = 2"),
        *("DELETE FROM t WHERE 0 UNION SELECT 1 LIMIT 1", "UPDATE t SET n = 0 FROM t AS u WHERE u.n = t.n LIMIT 1"),
    ):
        assert "syntax error" in run.fails(f"db.execute({sql!r})")
