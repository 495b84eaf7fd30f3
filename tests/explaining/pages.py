"""Writes the page of `inspect --html`, and reads what it holds."""

import json
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import sync_playwright
from support import SHARED, unmoor

# Chromium would otherwise ask for its maker's servers at each start.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@dataclass
class Case:
    folder: Path
    model: str
    args: list

    def run(self, command, *args):
        return unmoor(command, self.model, *args, cwd=self.folder)


def shared_cases():
    paths = [*SHARED.glob("cases/*/*/case.json"), *SHARED.glob("next/lite/*/case.json")]
    described = [(path.parent, json.loads(path.read_text())) for path in sorted(paths)]
    assert len(described) > 800
    return [Case(folder, case["model"], case["args"]) for folder, case in described]


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text(), re.S)[1])


def write_page(page, model, *args, cwd=None):
    result = unmoor("inspect", model, *args, "--html", page, "--quiet", cwd=cwd)
    assert result.returncode == 0, result.stderr
    return data_of(page)


def tensor_name(data, link):
    node = data["nodes"][link[0]]
    return node["outputs"][link[1]].get("name", f"{node['name']}:0")


def drawn(data):
    """Each node that is drawn, by its name."""
    return {node["name"]: node for node in data["nodes"] if not node.get("is_stored")}


def reads(data, node):
    """The names of the drawn tensors that a node reads."""
    links = [link for link in node.get("inputs", []) if not data["nodes"][link[0]].get("is_stored")]
    return [tensor_name(data, link) for link in links]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@contextmanager
def tab_in(browser, **settings):
    """A tab whose pages must raise no error and load nothing."""
    context = browser.new_context(offline=True, **settings)
    tab = context.new_page()
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append((tab.url, error)))
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    context.close()
    assert errors == [] and all(url.endswith(".html") for url in requests)
