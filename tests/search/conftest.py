import functools
import shutil
import sqlite3
from contextlib import closing

import pytest

from harness.hermes import hermes

HISTORY = r"""
def session(name, source, model, *messages, **tokens):
    db.create_session(name, source, model=model)
    for role, content, *extra in messages:
        db.append_message(name, role, content, **(extra[0] if extra else {}))
    if tokens:
        db.update_token_counts(name, model=model, cost_status="estimated", **tokens)
    db.end_session(name, "cli_close")

def call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return {"tool_calls": [{"id": "c" + name, "type": "function", "function": function}]}

session(
    "ops", "cli", "acme/large",
    ("user", "Deploy with docker, postgres and nginx. The disk is at 100% already."),
    ("assistant", None, call("terminal", command="docker compose ps 容器")),
    ("tool", "headword " + "filler line\n" * 900 + " tailword", {"tool_name": "terminal"}),
    ("assistant", "Port it to c++ and mail ops@example.org: don't touch src/main.rs or key:value pairs."),
    ("assistant", None, call("skill_view", name="deploying")),
    ("user", "100 files, vitamin c, and a blue-green deployment for postgres"),
    input_tokens=9000, output_tokens=400, cache_read_tokens=70, estimated_cost_usd=0.25,
)
session(
    "chat", "telegram", "acme/small",
    ("user", "数据库迁移完成了吗？用docker部署"),
    ("assistant", "来週、東京で会議があります。서울 회의"),
    ("user", "We shipped 🚀 and the café in Zürich is booked \x1b[31m"),
    ("user", [{"type": "text", "text": "灯台 lighthouse"}, {"type": "image_url", "image_url": {"url": "data:,QUJD"}}]),
    ("assistant", "最后是数据"),
    input_tokens=300, output_tokens=20, estimated_cost_usd=0.01,
)
session("nightly", "cron", "acme/small", ("user", "Nightly docker report 数据库连接"), ("assistant", "All healthy."))
"""


@pytest.fixture(scope="session")
def written_by(tmp_path_factory):
    """A home with the same history from each release. Tests must not change it."""

    @functools.cache
    def write(version):
        home = tmp_path_factory.mktemp("written") / "home"
        home.mkdir()
        hermes(version).db(home, HISTORY)
        return home

    return write


@pytest.fixture
def serve(stopped, written_by):
    """Starts the daemon on a copy of that history, after running `sql` on it."""

    def start(version="0.19.0", sql=""):
        shutil.copy(written_by(version) / "state.db", stopped.db)
        with closing(sqlite3.connect(stopped.db)) as conn:
            conn.executescript(sql)
        return stopped.start()

    return start
