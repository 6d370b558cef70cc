"""Headless Chromium, which can reach nothing but loopback."""

import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE = 60
_FLAGS = (
    "--headless",
    "--no-sandbox",  # Chromium's sandbox refuses to start as root.
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,900",
)


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, address):
        self.driver.get(str(address))
        return self

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def follow(self, words):
        page = self.find("html")
        self.driver.find_element("link text", words).click()
        self.wait(lambda: self.find("html") != page and self.run("return document.readyState") == "complete")

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def text(self, selector="main"):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def drawn(self, selector):
        """The columns that uPlot holds for the chart there: x, and then each line."""
        script = "return plots.get(document.querySelector(`${arguments[0]} .plot`))?.plot.data ?? [[]]"
        return self.run(script, selector)

    def wait(self, condition):
        return WebDriverWait(self.driver, PATIENCE, 0.1).until(lambda _: condition())

    def resize(self, width, *, dark=False):
        metrics = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})

    def complaints(self):
        """What the console has shown since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in _FLAGS:
        options.add_argument(flag)
    # Given the driver's path, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Browser(driver)
