import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        expect.set_options(timeout=60_000)
        yield browser
        browser.close()
