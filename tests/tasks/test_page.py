"""The HTML plot, in a browser."""

import os
import shutil

import pytest
from blobs import make_blob_embedding
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from nrl_fast import Embedding

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("chromedriver")), reason="no Chromium"),
]

CHROMIUM_FLAGS = """--headless --enable-unsafe-swiftshader --use-angle=swiftshader --window-size=1100,700 --disable-quic
--no-first-run --disable-background-networking --disable-component-update --disable-sync"""
MARKUP = """</script><script>hit=1</script><b>&lt; "$x$" %{y}"""
TOPICS = ["apples", "metals", "storms"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    page = tmp_path_factory.mktemp("page") / "map.html"
    embedding = Embedding(["<i>first", *range(1, 60)], make_blob_embedding(60).vectors)
    text = {node: TOPICS[node % 3] for node in range(60)} | {"<i>first": f"Émile {MARKUP}"}
    embedding.plot(page, {"<i>first": "<a href='x'>l</a>", 1: "plain"}, text=text, title=MARKUP)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in CHROMIUM_FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(page.as_uri())
        yield browser


def wait_for_texts(browser, selector):
    """Return the texts of the elements that match `selector`, once there is at least one."""
    script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
    return WebDriverWait(browser, 60, 0.1).until(lambda _: browser.execute_script(script, selector))


def test_the_page_shows_labels_and_communities_and_makes_no_requests(browser):
    assert wait_for_texts(browser, ".legendtext") == ["<a href='x'>l</a> (1)", "plain (1)", "no label (58)"]
    assert sorted(wait_for_texts(browser, ".annotation-text")) == TOPICS
    assert browser.title == wait_for_texts(browser, "h1")[0] == f"{MARKUP}: t-SNE of 60 nodes"
    assert browser.execute_script("return [window.hit, performance.getEntriesByType('resource')]") == [None, []]
    assert not browser.find_elements("css selector", ".no-webgl") and not browser.get_log("browser")


def test_a_search_result_zooms_to_the_node_and_its_hover_text_is_escaped(browser):
    x_range_script = "const [low, high] = plot.layout.xaxis.range; return high - low"
    initial_range = browser.execute_script(x_range_script)
    browser.find_element("id", "search").send_keys("emile")
    assert MARKUP in wait_for_texts(browser, "#results button")[0] and wait_for_texts(browser, "#count") == ["1 found"]
    browser.find_element("css selector", "#results button").click()
    assert browser.execute_script(x_range_script) < initial_range / 2
    webdriver.ActionChains(browser).move_to_element(browser.find_element("css selector", ".nsewdrag")).perform()
    assert wait_for_texts(browser, ".hovertext .line")[:3] == [
        "<i>first",
        f"Émile {MARKUP}",
        "label: <a href='x'>l</a>",
    ]
