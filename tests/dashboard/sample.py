"""Fills a home with invented work and photographs the dashboard on it.

PYTHONPATH=tests python tests/dashboard/sample.py docs/dashboard.png
"""

import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from harness.daemon import Daemon
from harness.dashboard import Dashboard, append, chromium, converse, tool_use

MODELS = ["hermes-4-405b", "hermes-4-70b", "qwen3-coder"]
RECENT = [
    ("Weekend in Lisbon", "Find three quiet places to stay near tram 28", "telegram"),
    ("Morning briefing", "Summarise my inbox and today's calendar", "cron"),
    ("Flaky checkout test", "test_checkout fails one run in ten on CI. Why?", "cli"),
    ("Sourdough schedule", "I want to bake on Saturday at 9. When do I feed the starter?", "telegram"),
    ("Release notes for 2.4", "Draft release notes from the commits since v2.3", "desktop"),
    ("Home server upgrade", "Plan the move from ext4 to ZFS with no downtime", "cli"),
    ("Reading list", "Keep a list of the papers I send you", "discord"),
    ("Invoice parser", "Extract totals and due dates from these PDFs", "desktop"),
]
ANSWER = """The orders page is slow because of **one missing index**. The query filters by customer and sorts by date, \
so Postgres reads all 4.1 million rows each time.

```sql
CREATE INDEX CONCURRENTLY orders_by_customer
    ON orders (customer_id, created_at DESC);
```

| On the staging copy | Rows read | Time |
|---|--:|--:|
| Now | 4,120,554 | 2,840 ms |
| With the index | 50 | 3 ms |

`CONCURRENTLY` keeps the table writable while it builds. Shall I add the migration?"""


def fill(daemon):
    chance, now = random.Random(1), time.time()
    for number in range(150):
        title, question, source = RECENT[number] if number < len(RECENT) else ("", *chance.choice(RECENT)[1:])
        started = now - (1500 * 1.9**number if title else chance.uniform(2, 30) * 86400)
        fields = {"title": title, "source": source, "model": chance.choices(MODELS, [5, 3, 2])[0]}
        converse(daemon, f"sample_{number}", started_at=started, **fields)
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": "Done."}]
        turns[1:1] = tool_use(chance.choice(["terminal", "read_file", "web_search"]), {}, "ok") * chance.randrange(15)
        append(daemon, f"sample_{number}", *({**turn, "timestamp": started} for turn in turns))
    daemon.rpc("Sessions/PinSessions", session_ids=["sample_6"])

    question = "The orders page takes three seconds to load since Tuesday. Can you find out why?"
    converse(daemon, "orders", question, title="Slow orders page", source="desktop", model=MODELS[0])
    explain = {"command": "psql staging -f explain_orders.sql"}
    append(
        daemon, "orders", *tool_use("terminal", explain, "Seq Scan on orders  (actual rows=4120554 loops=1)"), ANSWER
    )
    append(daemon, "orders", {"role": "user", "content": "Yes please, and open a pull request."})
    migration = {"path": "migrations/0042_orders_by_customer.sql"}
    append(daemon, "orders", *tool_use("write_file", migration, "ok")[:1])
    for schedule, name in [("0 7 * * 1-5", "Morning briefing"), ("every 6h", "Check the backups")]:
        daemon.rpc("Cron/CreateJob", fields={"schedule": schedule, "name": name, "prompt": RECENT[1][1]})

    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn, conn:
        conn.execute(
            "UPDATE sessions SET input_tokens = 2900 * message_count, output_tokens = 310 * message_count,"
            " estimated_cost_usd = 0.011 * message_count"
        )
    daemon.start()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch) / "home") as daemon:
        daemon.home.mkdir()
        fill(daemon.start())
        with Dashboard(daemon) as dashboard, chromium() as browser:
            page = browser.new_page(viewport={"width": 1240, "height": 760}, device_scale_factor=1.5, locale="en-US")
            page.goto(f"{dashboard.url}#/sessions/orders")
            for part in (".markdown table", ".row", "h1"):
                page.wait_for_selector(part)
            page.screenshot(path=sys.argv[1])
