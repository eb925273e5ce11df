"""The manual's links resolve, and its Python reference agrees with the package."""

import dataclasses
import inspect
import re
import runpy
import urllib.parse

import pytest
import xlalite
from markdown_it import MarkdownIt
from support import ROOT

REFERENCE = (ROOT / "docs/python.md").read_text()
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bench/**/*.md")])


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """The names that GitHub gives to the page's headings."""
    tokens = tokens_of(page)
    headings = (tokens[place + 1].content for place, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links_of(page):
    parts = (part for token in tokens_of(page) for part in token.children or ())
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urllib.parse.urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / url.path if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert list(broken_links_of(page)) == []


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Under `jit_scope`\n\n[a](#under-jit_scope) [b](page.md#over) ![c](no.svg) `[d](code.md)`\n")
    assert list(broken_links_of(page)) == ["page.md#over", "no.svg"]


def signature_of(function):
    """Without annotations, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


@pytest.mark.parametrize("name", [name for name in xlalite.__all__ if inspect.isfunction(getattr(xlalite, name))])
def test_the_reference_describes_each_function_and_parameter(name):
    function = getattr(xlalite, name)
    section = REFERENCE.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    assert f"\nxlalite.{name}{signature_of(function)}\n" in section
    assert [parameter for parameter in inspect.signature(function).parameters if f"`{parameter}`" not in section] == []


@pytest.mark.parametrize("name", [name for name in xlalite.__all__ if not inspect.isfunction(getattr(xlalite, name))])
def test_the_reference_describes_each_member_of_each_class(name):
    kind = getattr(xlalite, name)
    members = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_"):
            members.add(member + signature_of(value) if inspect.isfunction(value) else member)
    (section,) = (section for section in REFERENCE.split("\n## ") if f" of `{name}` |" in section)
    assert [member for member in members if f"`{member}`" not in section] == []


def test_the_examples_of_the_reference_print_what_their_comments_say(tmp_path, monkeypatch, capsys):
    script = "\n".join(re.findall(r"(?s)```python\n(.*?)```", REFERENCE))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples.py").write_text(script)  # AutoGraph reads a function's source.
    runpy.run_path("examples.py")
    promised = re.findall(r"(?m)^print\(.*\)  # (.*)$", script)
    assert [line for line in capsys.readouterr().out.splitlines() if line in promised] == promised
    assert promised
