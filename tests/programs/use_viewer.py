"""Uses the viewer in headless Chromium, and prints what it shows as JSON.

usage: use_viewer.py SCENARIO PAGE_OR_URL [ARGUMENT...]
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
IS_READY = "document.body.dataset.state === 'ready' && document.getElementById('scope').ariaBusy === 'false'"
# Notes when the picture has become final, and has been painted.
TIMER = """
addEventListener('wheel', (event) => { window.began = event.timeStamp; window.drawn = null; }, true);
new MutationObserver(() => {
  if (document.body?.dataset.state === 'ready') setTimeout(() => (window.drawn ??= performance.now()));
}).observe(document, { subtree: true, attributeFilter: ['data-state'] });
"""


def find(selector):
    return browser.find_element(By.CSS_SELECTOR, selector)


def texts(selector):
    return browser.execute_script("return [...document.querySelectorAll(arguments[0])].map((it) => it.innerText)", selector)


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := browser.execute_script(f"return {condition}")):
        assert time.monotonic() < deadline, f"{condition}: {browser.get_log('browser')}"
        time.sleep(0.02)
    return value


def settle():
    """Waits until the page has nothing on its way, and the URL has followed."""
    for _ in range(2):
        time.sleep(0.2)
        until(IS_READY)


def resize(width):
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {"width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": False})


def load(fragment=""):
    browser.get("about:blank")
    browser.get(address + fragment)
    settle()


def view(name):
    return parse_qs(urlsplit(browser.current_url).fragment).get(name, [""])[0]


def window():
    return [float(end) for end in view("time").split(",")]


def offset(location, nanoseconds, lane=0):
    """Where a time is on a location's row, counted from the middle of the canvas."""
    x, y = browser.execute_async_script(
        """const [location, time, lane, done] = arguments;
        import('viewer/layout.js').then(({ frame, xOf }) => {
          const { top, laneHeight, height } = frame().rows.get(location);
          done([xOf(frame(), time), top + (laneHeight ? (lane + 0.3) * laneHeight : height / 2)]);
        });""",
        location,
        nanoseconds,
        lane,
    )
    size = find("#canvas").size
    return round(x - size["width"] / 2), round(y - size["height"] / 2)


def point(*place):
    return ActionChains(browser, duration=0).move_to_element_with_offset(find("#canvas"), *offset(*place))


def tooltip(*place):
    point(*place).perform()
    settle()
    return find("#tooltip").text.splitlines()


def scroll(place, amount):
    origin = ScrollOrigin.from_element(find("#canvas"), *offset(*place))
    ActionChains(browser, duration=0).scroll_from_origin(origin, 0, amount).perform()


def click(selector):
    find(selector).click()
    settle()


def press(*keys):
    find("#canvas").send_keys(*keys)
    settle()
    return details()


def details():
    return find("#details").text.splitlines()


def profile():
    return [row.split("\t") for row in texts("#profile tr")[1:]]


def graph():
    """The archive of write_graph.py, whose tasks span 100 ms."""
    load()
    shown = {"findings": texts("#findings li"), "panels": texts("#panel-choices button[aria-pressed=true]"), "notes": find("#notes").text}
    shown["first task"] = tooltip(0, 5e6)
    shown["profiles"] = [profile()]
    click("#profile th button")
    shown["profiles"].append(profile())
    next(link for link in browser.find_elements(By.CSS_SELECTOR, "#findings a") if "unusually" in link.text).click()
    settle()
    shown["outlier"] = details()
    click("#details a")
    shown["predecessor"] = details()
    load(f"#{urlsplit(browser.current_url).fragment}")
    shown["reloaded"] = details()
    shown["folded"] = [press("0", "f"), view("folded"), tooltip(0, 5e6), tooltip(1, 50e6)]
    shown["bold"] = len(texts("b"))
    return shown


def tooltips(*places):
    """Each place is LOCATION:START:END, in nanoseconds."""
    shown = []
    for location, start, end in (map(int, place.split(":")) for place in places):
        load(f"#time={2 * start - end},{2 * end - start}")
        shown.append(tooltip(location, (start + end) / 2))
    return {"tooltips": shown}


def names():
    load()
    return {"names": [row[0] for row in profile()]}


def moves():
    load()
    click("#zoom-all")
    windows = [window()]
    middle = (0, sum(windows[0]) / 2)
    for move in [
        lambda: find("#zoom-in").click(),
        lambda: scroll(middle, -200),
        lambda: press("+"),
        lambda: point(*middle).click_and_hold().move_by_offset(-200, 0).release().perform(),
        lambda: press(Keys.RIGHT),
    ]:
        move()
        settle()
        windows.append(window())
    resize(600)
    settle()
    narrow = browser.execute_script("return [document.querySelector('#profile td').offsetWidth, document.documentElement.scrollWidth]")
    backgrounds = []
    for scheme in ["light", "dark"]:
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        backgrounds.append(browser.execute_script("return getComputedStyle(document.body).backgroundColor"))
    colours = browser.execute_script("return [...document.querySelectorAll('#legend .swatch')].map((it) => it.style.background)")
    return {"windows": windows, "narrow": narrow, "backgrounds": backgrounds, "colours": colours}


def message(location, start, end):
    """Zooms with the wheel from the whole run to one call, and hovers over it."""
    load()
    click("#zoom-all")
    place, notes = (int(location), (float(start) + float(end)) / 2), find("#notes").text
    while window()[1] - window()[0] > 10 * (float(end) - float(start)):
        scroll(place, -400)
        settle()
    return {"notes": notes, "tooltip": tooltip(*place), "pairs": texts("#pairs tr")[1:]}


def questions(function):
    """Goes from the first finding to its function, to a wait and back to its cause, and selects parts of the run."""
    load()
    shown = {"whole": [profile(), texts("#pairs tr"), texts("#flame button")]}
    click("#findings a")
    shown["finding"] = details()
    find("#search").send_keys("waiting", Keys.ENTER)
    settle()
    shown["wait"] = details()
    press(Keys.ESCAPE, "0")
    find("#search").send_keys(function[1:].upper(), Keys.ENTER)
    settle()
    shown["found"] = [details(), texts("#legend button")]
    press(Keys.ESCAPE)
    click("#findings a")
    location, moment, _ = view("at").split(",")
    point(0 if location != "0" else 1, float(moment)).click().perform()
    settle()
    shown["waiting call"] = details()
    browser.find_elements(By.CSS_SELECTOR, "#details a")[-1].click()
    settle()
    shown["cause"] = details()
    start, end = window()
    left, right = (0, start + 0.3 * (end - start)), (0, start + 0.6 * (end - start))
    point(*left).key_down(Keys.SHIFT).click_and_hold().move_to_element_with_offset(find("#canvas"), *offset(*right)).release().key_up(Keys.SHIFT).perform()
    settle()
    shown["in time"] = [profile(), texts("#pairs tr"), texts("#flame button"), view("selection")]
    click("#select-none")
    find("#ranks").send_keys("0", Keys.ENTER)
    settle()
    shown["on rank"] = [profile(), texts("#pairs tr"), find("#scope").text]
    click("#zoom-all")
    shown["path"] = []
    for _ in range(4):
        press("[")
        shown["path"].append([float(part) for part in view("at").split(",")])
    shown["keys"] = [press("."), press(","), press(Keys.UP, Keys.UP, Keys.DOWN)]
    return shown


def timing():
    """The milliseconds until the first picture, and until each picture on a way down to single events."""
    browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": TIMER})
    load()
    first, zooms = until("window.drawn"), []
    click("#zoom-all")
    place = (0, 0.618 * window()[1])
    while window()[1] - window()[0] > 20e3:
        scroll(place, -400)
        zooms.append(until("window.drawn && window.drawn - window.began"))
        settle()
    return {"first": first, "zooms": zooms, "notes": find("#notes").text}


scenario, address, *arguments = sys.argv[1:]
address = address if address.startswith("http") else Path(address).resolve().as_uri()
options = webdriver.ChromeOptions()
options.binary_location = shutil.which("chromium")
for flag in FLAGS.split() + ["window-size=1440,1140"] + ["no-sandbox"] * (os.geteuid() == 0):
    options.add_argument(f"--{flag}")
options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as browser:
    resize(1440)
    result = globals()[scenario](*arguments)
    print(json.dumps({**result, "console": browser.get_log("browser"), "error": find("#error").text}))
