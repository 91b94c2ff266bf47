"""How soon a write shows on the dashboard, and how a very long session opens.

PYTHONPATH=tests HERMESD_BIN=target/release python tests/bench/dashboard_latency.py [--messages 200000]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from harness.daemon import Daemon
from harness.dashboard import Dashboard, append, chromium, converse

WRITES = 100
BATCH = 2000

# Resolves to the wall-clock time of the frame that first holds the text.
AWAIT_TEXT = """text => {
    window.seen = new Promise(resolve => {
        const observer = new MutationObserver(() => {
            if (!document.querySelector(".messages")?.textContent.includes(text)) return;
            observer.disconnect();
            requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
        });
        observer.observe(document.body, { childList: true, subtree: true });
    });
}"""


def until_shown(page, text, action):
    """Milliseconds from the start of `action` until `text` is drawn."""
    page.evaluate(AWAIT_TEXT, text)
    began = time.time()
    action()
    return page.evaluate("window.seen") - 1000 * began


def measure(daemon, page, session, count):
    converse(daemon, session, "the beginning")
    for start in range(1, count, BATCH):
        numbers = range(start, min(start + BATCH, count))
        append(daemon, session, *(f"Message **{number}** of a long conversation." for number in numbers))

    def show(route):
        return lambda: page.evaluate("route => { location.hash = route }", route)

    opening = until_shown(page, f"Message {count - 1} ", show(f"/sessions/{session}"))
    first = until_shown(page, "the beginning", lambda: page.keyboard.press("Home"))
    until_shown(page, f"Message {count - 1} ", lambda: page.keyboard.press("End"))
    delays = []
    for number in range(WRITES):
        time.sleep(0.25)
        text = f"write {number}."
        delays.append(until_shown(page, text, lambda text=text: append(daemon, session, text)))
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{count:,} messages: opens in {opening:.0f} ms, first message in {first:.0f} ms; a write shows after "
        f"{cuts[49]:.0f} ms (median), {cuts[94]:.0f} ms (p95), {max(delays):.0f} ms (worst of {WRITES})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    sizes = {"short": 100, "long": parser.parse_args().messages}
    with tempfile.TemporaryDirectory() as scratch, Daemon(Path(scratch) / "home") as daemon:
        daemon.home.mkdir()
        with Dashboard(daemon.start()) as dashboard, chromium() as browser:
            page = browser.new_page()
            page.goto(dashboard.url)
            for session, count in sizes.items():
                measure(daemon, page, session, count)


if __name__ == "__main__":
    main()
