import pytest
from playwright.sync_api import expect

from harness.dashboard import CHROMIUM, Dashboard, chromium

expect.set_options(timeout=60_000)


# Not for the whole session: Playwright runs an event loop in this thread for as long as it is open.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with chromium() as browser:
        yield browser


@pytest.fixture
def dashboard(daemon):
    with Dashboard(daemon) as dashboard:
        yield dashboard


@pytest.fixture
def page(browser, dashboard):
    """A blank tab. The test fails on any uncaught error, breach of the policy, or request to another origin."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-US", timezone_id="UTC") as context:
        context.set_default_timeout(60_000)
        own = (dashboard.origin, f"blob:{dashboard.origin}", "file:")
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield context.new_page()
    assert faults == []
