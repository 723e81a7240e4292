"""The server's page, in Chromium."""

import shutil

import pytest

from tests import helpers

pytestmark = pytest.mark.full
CAT = "The cat sees the red dog.", "El gato ve el perro rojo."
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def server(export, start_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    memory = helpers.write_lines(
        folder / "approved.tsv", ["Look {here}\tMira", "Hello there\tمرحبا بكم", "Look\t<img src=x onerror=alert(1)>"]
    )
    with start_server(folder, f"--model={export}", f"--memory={memory}") as running:
        yield running


@pytest.fixture(scope="module")
def playwright():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    return pytest.importorskip("playwright.sync_api")


@pytest.fixture
def page(server, playwright):
    """The page on a phone's screen. It must ask no other site for anything, and raise no error."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page, addresses, errors = browser.new_page(viewport={"width": 360, "height": 740}), [], []
        page.on("request", lambda request: addresses.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(server.url)
        playwright.expect(page.get_by_label("Into")).to_have_value("es")
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
    assert all(address.startswith(server.url) for address in addresses)
    assert not errors


def test_typing_shows_the_translation_its_alternatives_and_its_issues(page, playwright):
    page.keyboard.type(CAT[0])
    playwright.expect(page.locator("#output")).to_have_text(CAT[1])
    playwright.expect(page.locator("#alternatives li").first).to_be_visible()
    page.keyboard.press("Control+a")
    page.keyboard.type("Look {here}")
    playwright.expect(page.locator("#issues")).to_contain_text("other placeholders")
    stops = []
    for _ in range(2):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id"))
    assert stops == ["copy", "file"]


def test_text_stays_text_and_takes_its_own_direction(page, playwright):
    page.locator("#input").fill("Look")
    playwright.expect(page.locator("#output")).to_have_text("<img src=x onerror=alert(1)>")
    page.locator("#input").fill("Hello there")
    playwright.expect(page.locator("#output")).to_have_css("direction", "rtl")


def test_a_dropped_file_comes_back(page, playwright):
    script = "text => { const data = new DataTransfer(); data.items.add(new File([text], 'a.md')); return data }"
    with page.expect_download() as download:
        page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(script, f"# {CAT[0]}\n")})
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("a.es.md", f"# {CAT[1]}\n")
    page.locator("#file").set_input_files({"name": "b.json", "mimeType": "application/json", "buffer": b"{"})
    playwright.expect(page.locator("#file-status")).to_contain_text("b.json, line 1")
