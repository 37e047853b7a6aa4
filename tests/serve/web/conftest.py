"""A server and a Chromium page for the browser tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serve.web.page_actions import serve_extractor
from threatweave.serve import Extractor

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(extractor_directory):
    with serve_extractor(Extractor.load(extractor_directory)) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, CSP violation or cross-origin request."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page, errors, base_urls = context.new_page(), [], []

        def record_external_request(request):
            if request.is_navigation_request():
                base_urls.append(request.url.removesuffix("docs").removesuffix("?new"))
            if not request.url.startswith(base_urls[-1]):
                errors.append(request.url)

        def record_csp_violation(message):
            if "Security Policy" in message.text:
                errors.append(message.text)

        page.on("request", record_external_request)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", record_csp_violation)
        yield page
        assert errors == []
