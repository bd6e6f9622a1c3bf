import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from harness.cli import _build_app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def list_blocks(page, language=r"\w*"):
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())
    return [text for name, text in blocks if re.fullmatch(language, name)]


def list_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", read_prose(page))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_exist(page):
    for link in list_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_the_readme_links_to_every_page():
    linked_paths = {ROOT / link.partition("#")[0] for link in list_links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= linked_paths


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_example_commands_use_existing_options(page):
    commands = typer.main.get_command(_build_app([])).commands
    for name, arguments in re.findall(r"(?m)^(?:\$ )?boardbench ([a-z0-9]+) ([^#\n]*)", "".join(list_blocks(page))):
        words = shlex.split(arguments)
        command = commands[name].commands[words[0]] if name == "store" else commands[name]
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= options, (name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_toml_examples_parse(page):
    for block in list_blocks(page, "toml"):
        assert tomllib.loads(block)
