import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_and_link_in_the_manual_leads_somewhere(page):
    text = page.read_text()
    paths = re.findall(
        r"`((?:engine|activities|adapters|workflows|client|worker|web|cli|testing|tests|docs)/[\w./]*)`", text
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors_in(target)), f"{file}#{anchor}"


def test_the_table_of_differences_from_slurm_is_the_list_that_is_tested():
    listed = tomllib.loads((ROOT / "tests/slurm/differences.toml").read_text())["difference"]
    table = (ROOT / "docs/slurm.md").read_text().partition("## Differences")[2].strip().splitlines()[2:]
    assert table == [f"| {each['what']} | {each['why']} |" for each in listed]
