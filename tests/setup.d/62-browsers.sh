# Firefox and WebKit with their WebDriver servers, for one test of the dashboard in each.
need_debian firefox firefox-esr
need_conda geckodriver geckodriver
need_debian WebKitWebDriver webkit2gtk-driver
need_debian Xvfb xvfb
