"""The XLSX package: its sheets' names, and the small parts that make a workbook of the sheets."""

import re
from itertools import count
from xml.sax.saxutils import quoteattr

from exportjobs.exports.formats.archive import Archive
from exportjobs.exports.formats.compression import Write
from exportjobs.exports.formats.xlsx.styles import Styles

MAX_TITLE = 31  # in UTF-16 units
UNFIT_FOR_TITLES = re.compile(r"[\x00-\x1f\ufffe\uffff\[\]:*?/\\]|_(?=x[0-9A-Fa-f]{4}_)")

XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
SCHEMAS = "http://schemas.openxmlformats.org"
MAIN = f"{SCHEMAS}/spreadsheetml/2006/main"
RELATIONS = f"{SCHEMAS}/officeDocument/2006/relationships"
CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"


class Workbook:
    def __init__(self, write: Write) -> None:
        self.styles = Styles()
        self._archive = Archive(write)
        self._titles: list[str] = []
        # `write` adds to the open sheet's `worksheet` element. `close` stops a sheet that an error has left open.
        self.write, self.flush, self.close = self._archive.write, self._archive.flush, self._archive.close

    def begin_sheet(self, title: str) -> None:
        self._titles.append(self._free_title(title))
        self._archive.begin_entry(f"xl/worksheets/sheet{len(self._titles)}.xml")
        self.write(f'{XML}<worksheet xmlns="{MAIN}">'.encode())

    def end_sheet(self) -> None:
        self.write(b"</worksheet>")
        self._archive.end_entry()

    def finish(self) -> None:
        for name, text in self._parts().items():
            self._archive.add(name, (XML + text).encode())
        self._archive.finish()

    def _free_title(self, title: str) -> str:
        """The nearest name that Excel allows and no other sheet has: `orders`, then `orders (2)`."""
        taken = {"history", *(other.casefold() for other in self._titles)}  # Excel reserves the name History.
        units = UNFIT_FOR_TITLES.sub("-", title).encode("utf-16-le", errors="replace")
        suffixes = (f" ({number})" if number > 1 else "" for number in count(1))
        names = (
            (units[: 2 * (MAX_TITLE - len(suffix))].decode("utf-16-le", errors="ignore").strip("' ") or "Sheet")
            + suffix
            for suffix in suffixes
        )
        return next(name for name in names if name.casefold() not in taken)

    def _parts(self) -> dict[str, str]:
        titles = dict(enumerate(self._titles, 1))
        parts = {f"worksheets/sheet{n}.xml": "worksheet" for n in titles} | {"styles.xml": "styles"}
        overrides = "".join(
            f'<Override PartName="/xl/{path}" ContentType="{CONTENT}.{kind}+xml"/>'
            for path, kind in (parts | {"workbook.xml": "sheet.main"}).items()
        )
        sheets = "".join(f'<sheet name={quoteattr(title)} sheetId="{n}" r:id="rId{n}"/>' for n, title in titles.items())
        return {
            "[Content_Types].xml": f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
            '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>',
            "_rels/.rels": _relations({"xl/workbook.xml": "officeDocument"}),
            "xl/_rels/workbook.xml.rels": _relations(parts),
            "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}">'
            f"<bookViews><workbookView/></bookViews><sheets>{sheets}</sheets></workbook>",
            "xl/styles.xml": f'<styleSheet xmlns="{MAIN}">{self.styles.xml()}</styleSheet>',
        }


def _relations(parts: dict[str, str]) -> str:
    items = "".join(
        f'<Relationship Id="rId{n}" Type="{RELATIONS}/{kind}" Target="{path}"/>'
        for n, (path, kind) in enumerate(parts.items(), 1)
    )
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{items}</Relationships>'
