"""The manual's links lead somewhere, and the commands, flags and job keys that it names exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()  # test_reference.py holds it to the code.
FENCED = re.compile(r"(?s)```.*?```")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text()))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@each_page
def test_every_link_leads_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {to.resolve() for to, _ in links(PAGES[0])}


@each_page
def test_every_command_and_its_flags_exist(page):
    helps = dict(re.findall(r"(?s)### rayolo ([a-z ]+)\n\n```(.*?)```", REFERENCE))
    for typed in re.findall(r"(?m)(?:`|^\$ )rayolo ([a-z][^`#\n]*)", _with_prompts(page.read_text())):
        known = [text for command, text in helps.items() if f"{typed} ".startswith(f"{command} ")]
        assert known, typed
        # One guide shows how another tool's flag is answered.
        assert set(re.findall(r"--[\w-]+", typed)) <= {*re.findall(r"--[\w-]+", known[0]), "--imgsz"}, typed


def _with_prompts(text):
    return FENCED.sub(lambda block: re.sub(r"(?m)^rayolo ", "$ rayolo ", block[0]), text)


@each_page
def test_every_job_key_exists(page):
    keys = set(re.findall(r"(?m)^\| `(\w+\.\w+)` \|", REFERENCE))
    sections = "|".join({key.split(".")[0] for key in keys})
    named = set(re.findall(rf"(?:`|--set )((?:{sections})\.[a-z_]+)", page.read_text()))
    assert named - {"data.yaml"} <= keys
