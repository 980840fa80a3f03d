"""The README and the docs, as code blocks, links and anchors."""

import re
import textwrap
from typing import NamedTuple

from tests.support.service import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: str
    language: str
    text: str


def name(page):
    """Such as `README.md`, `http.md` or `guides/deployment.md`."""
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


BLOCKS = [
    Block(name(page), language, textwrap.dedent(text))
    for page in PAGES
    for language, text in FENCE.findall(page.read_text("utf-8"))
]


def blocks(page, words):
    """The page's blocks that hold these words."""
    return [block for block in BLOCKS if block.page == page and words in block.text]


def command_lines():
    """The arguments of each `exportjobs` command in a shell block, up to a comment or a redirection."""
    script = "".join(block.text for block in BLOCKS if block.language in ("sh", "crontab"))
    return re.findall(r"\bexportjobs ([a-z]+ (?:'.*?'|.)*?)(?: +[#>]|\)|$)", script, re.MULTILINE)


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def broken_links(page):
    """Of the links that stay in the repository."""

    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    return [link for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)) if not resolves(link)]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
