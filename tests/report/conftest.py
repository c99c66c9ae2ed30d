"""The browser fixture that the HTML tests share."""

import shutil

import pytest
lazy from playwright.sync_api import sync_playwright

NETWORK_FEATURES = ["background-networking", "component-update", "sync", "quic"]


@pytest.fixture(scope="module")
def browser():
    """Launch headless Chromium with its background network features disabled."""
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    flags = [f"--disable-{feature}" for feature in NETWORK_FEATURES]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def page(browser):
    with browser.new_page() as new_page:
        yield new_page
