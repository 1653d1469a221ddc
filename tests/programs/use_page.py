"""Uses a report's page in headless Chromium, and prints what it shows as JSON. usage: use_page.py PAGE [SCREENSHOT]"""

import json
import os
import shutil
import sys
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"

options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
for flag in FLAGS.split() + ["window-size=1400,1100"] + ["no-sandbox"] * (os.geteuid() == 0):
    options.add_argument(f"--{flag}")
options.set_capability("goog:loggingPrefs", {"browser": "ALL"})

with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as browser:

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def texts(selector):
        return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]

    def window():
        return float(find("#window").get_attribute("data-nanoseconds"))

    browser.get(Path(sys.argv[1]).resolve().as_uri())
    for path in sys.argv[2:]:
        browser.save_screenshot(path)
    find("#zoom-all").click()
    canvas, tooltips, windows = find("#canvas"), set(), [window()]
    width, height = canvas.size["width"], canvas.size["height"]
    for down in range(10, height, 15):
        ActionChains(browser, duration=0).move_to_element_with_offset(canvas, -width * 0.45, down - height / 2).perform()
        tooltips.update(texts("#tooltip :first-child"))
    find("#zoom-in").click()
    windows.append(window())
    ActionChains(browser).scroll_from_origin(ScrollOrigin.from_element(canvas), 0, -300).pause(0.3).perform()
    windows.append(window())
    axes = [texts("#axis text")]
    ActionChains(browser).drag_and_drop_by_offset(canvas, 300, 0).perform()
    axes.append(texts("#axis text"))
    profiles = [texts("#profile td:first-child")]
    find("#profile th button").click()
    profiles.append(texts("#profile td:first-child"))
    shown = {
        "windows": windows,
        "has_panned": axes[0] != axes[1],
        "tooltips": sorted(tooltips - {""}),
        "profiles": profiles,
        "findings": texts("#findings li"),
        "notes": find("#notes").text,
        "cells": len(texts("#matrix g rect")),
        "bold": len(texts("b")),
        "console": browser.get_log("browser"),
    }
    print(json.dumps(shown))
