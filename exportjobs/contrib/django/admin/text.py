"""The text that a person reads in a piece of HTML."""

import re
from html import unescape
from html.parser import HTMLParser

_NEW_LINE = {"br", "dd", "div", "dt", "h1", "h2", "h3", "h4", "h5", "h6", "hr", "li", "ol", "p", "pre", "tr", "ul"}
_CELLS = {"td", "th"}
_UNSEEN = {"script", "style", "template"}
_SPACES = re.compile(r"[ \t\n\r\f]+")


def text_of(html: str) -> str:
    if "<" not in html:
        return unescape(html)
    reader = _Reader()
    reader.feed(html)
    reader.close()
    lines = (_SPACES.sub(" ", line).strip() for line in reader.lines)
    return "\n".join(filter(None, lines))


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines = [""]
        self._unseen: str | None = None  # the open element whose content is not shown

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag == "img":
            self.handle_data(dict(attrs).get("alt") or "")
        else:
            self._separate(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        self._separate(tag)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.lines[-1] += data

    def _separate(self, tag: str) -> None:
        if tag in _NEW_LINE:
            self.lines.append("")
        elif tag in _CELLS:
            self.lines[-1] += " "
