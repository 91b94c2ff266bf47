"""One walk through the page in Firefox and in WebKit. Playwright drives only its own builds of these."""

import shutil
import subprocess
from contextlib import contextmanager, suppress

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By

from harness import needs, wait_for
from harness.dashboard import append, converse, tool_use

RECORD_ERRORS = """window.faults = [];
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
    addEventListener(kind, event => faults.push(String(event.message ?? event.reason ?? event.violatedDirective)));"""
TEXTS = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
IS_ON_SHOW = """const element = document.querySelector(arguments[0]), box = element?.getBoundingClientRect();
return Boolean(box) && element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))"""


def firefox(env):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"), env=env))


@contextmanager
def webkit(env):
    """WebKitGTK has no headless mode, so it gets a display of its own."""
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as xvfb:
        try:
            env = {**env, "DISPLAY": f":{xvfb.stdout.readline().strip()}", "WEBKIT_DISABLE_COMPOSITING_MODE": "1"}
            with webdriver.WebKitGTK(
                service=webdriver.WebKitGTKService(shutil.which("WebKitWebDriver"), env=env)
            ) as it:
                yield it
        finally:
            xvfb.terminate()


@pytest.mark.filterwarnings("ignore:setting remote_server_addr")  # Selenium warns of its own call
@pytest.mark.parametrize(
    "start",
    [
        pytest.param(firefox, marks=[needs("firefox"), needs("geckodriver")]),
        pytest.param(webkit, marks=[needs("WebKitWebDriver"), needs("Xvfb")]),
    ],
)
def test_the_page_works_in(start, daemon, dashboard):
    converse(daemon, "s", "2*3*4", "It is **24**")
    append(daemon, "s", *tool_use("terminal", {}, "line\n" * 150 + "needle\n" + "line\n" * 50))
    daemon.rpc("Cron/CreateJob", fields={"name": "Daily", "schedule": "every 24h", "prompt": "p"})

    with start(daemon.env) as browser:

        def shows(selector, *texts):
            wait_for(lambda: browser.execute_script(TEXTS, selector) == list(texts))

        def click(selector):
            def attempt():
                with suppress(StaleElementReferenceException):  # a pushed change drew it again
                    for element in browser.find_elements(By.CSS_SELECTOR, selector)[:1]:
                        element.click()
                        return True

            wait_for(attempt)

        browser.get(f"{dashboard.url}#/sessions/s")
        browser.execute_script(RECORD_ERRORS)
        shows(".user .body", "2*3*4")
        append(daemon, "s", "and **pushed**")
        shows(".markdown strong", "24", "pushed")

        click("[title=Rename]")
        browser.find_element(By.CSS_SELECTOR, "dialog input").send_keys("Sums", webdriver.Keys.ENTER)
        shows("h1", "Sums")
        shows("dialog")
        browser.find_element(By.CSS_SELECTOR, "[type=search]").send_keys("needle")
        shows(".row mark", "needle")
        click(".row")
        wait_for(lambda: browser.execute_script(IS_ON_SHOW, ".target mark"))

        click("[data-focus=cron]")
        click("a[data-job]")
        click("[data-focus=toggle]")
        shows("[data-focus=toggle]", "Resume")
        click("[data-focus=insights]")
        shows(".tile:first-child b", "5")
        click("[data-focus=health]")
        shows(".database h3 .badge", "owned")
        assert browser.execute_script("return faults") == []
