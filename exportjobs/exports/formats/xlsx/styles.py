"""The cell formats of a workbook."""

from enum import IntEnum
from xml.sax.saxutils import quoteattr

MAX_DIGITS = 15  # A spreadsheet keeps this many significant digits of a number.
FIRST_CUSTOM_ID = 164


class Style(IntEnum):
    """Positions in the workbook's list of cell formats."""

    GENERAL = 0
    HEADER = 1
    DATE = 2
    TIME = 3
    TIMESTAMP = 4
    BOOLEAN = 5  # Without a format of its own, LibreOffice may show 1 and 0.
    FIXED = 6  # Add the number of decimal places to this.


class Styles:
    """The formats of `Style`, followed by those that columns ask for."""

    def __init__(self) -> None:
        fixed = [f"{0:.{places}f}" for places in range(MAX_DIGITS + 1)]
        self._codes = [r"yyyy\-mm\-dd", "hh:mm:ss", r"yyyy\-mm\-dd\ hh:mm:ss", '"TRUE";"TRUE";"FALSE"', *fixed]

    def add(self, code: str) -> int:
        """Return the position of a number format, adding it if it is new."""
        if code not in self._codes:
            self._codes.append(code)
        return Style.DATE + self._codes.index(code)

    def xml(self) -> str:
        """The contents of the `styleSheet` element."""
        codes = dict(enumerate(self._codes, FIRST_CUSTOM_ID))
        numbers = "".join(f'<numFmt numFmtId="{id}" formatCode={quoteattr(code)}/>' for id, code in codes.items())
        font = '<font>{}<sz val="11"/><name val="Calibri"/><family val="2"/></font>'
        xf = '<xf numFmtId="{}" fontId="{}" fillId="0" borderId="0" xfId="0" applyNumberFormat="1" applyFont="1"/>'
        formats = [xf.format(0, 0), xf.format(0, 1), *(xf.format(id, 0) for id in codes)]
        return (
            f'<numFmts count="{len(codes)}">{numbers}</numFmts>'
            f'<fonts count="2">{font.format("")}{font.format("<b/>")}</fonts>'
            '<fills count="2"><fill><patternFill patternType="none"/></fill>'
            '<fill><patternFill patternType="gray125"/></fill></fills>'
            '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
            '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
            f'<cellXfs count="{len(formats)}">{"".join(formats)}</cellXfs>'
            '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
        )
