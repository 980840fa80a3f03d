"""XLSX: the sheets, and the small parts that make a workbook of them."""

from collections.abc import Iterator
from itertools import chain

from exportjobs.errors import JobError
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import header, unpack
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.streams import lines
from exportjobs.exports.formats.xlsx.archive import Archive
from exportjobs.exports.formats.xlsx.cells import MAX_DIGITS, cells
from exportjobs.exports.frames import Frame

MAX_COLUMNS = 16_384
SHEET_ROWS = 1_048_575  # below the header
SHEET_BYTES = 4_000_000_000  # leaves room for one more frame below the archive's limit
FIXED_WIDTHS = {Kind.DATE: 10, Kind.TIME: 8, Kind.TIMESTAMP: 19, Kind.TIMESTAMPTZ: 19}

XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
SCHEMAS = "http://schemas.openxmlformats.org"
MAIN = f"{SCHEMAS}/spreadsheetml/2006/main"
RELATIONS = f"{SCHEMAS}/officeDocument/2006/relationships"
CONTENT = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def write(columns: tuple[Column, ...], frames: Iterator[Frame], target: Target) -> None:
    if len(columns) > MAX_COLUMNS:
        message = f"an XLSX sheet holds {MAX_COLUMNS:,} columns, not {len(columns):,}; choose fewer, or another format"
        raise JobError(message, code="too_many_columns")
    names = header(columns)
    first = next(frames, Frame(columns, names.values.clear()))
    table, pieces = cells(names, 0, target)
    top = _sheet_top(_widths(first)).encode() + b"".join(lines(table, "<row>", pieces, "</row>"))
    archive = Archive(target.file.write)
    blocks = _blocks(chain([first], frames), target)
    block, sheets = next(blocks, None), 0
    while block or not sheets:
        sheets += 1
        with archive.entry(f"xl/worksheets/sheet{sheets}.xml") as out:
            out(top)
            while block:
                out(block)
                block = next(blocks, None)
            out(b"</sheetData></worksheet>")
        block = next(blocks, None)
    for name, text in _parts(range(1, sheets + 1)).items():
        with archive.entry(name) as out:
            out((XML + text).encode())
    archive.finish()


def _blocks(frames: Iterator[Frame], target: Target) -> Iterator[bytes | None]:
    """Yield the rows as XML, with None where a sheet is full and more rows follow."""
    row, room, size = 1, SHEET_ROWS, 0
    for frame in frames:
        table, pieces = cells(frame, row, target)
        row += table.height
        while table.height:
            if not room or size > SHEET_BYTES:
                yield None
                room, size = SHEET_ROWS, 0
            part, table = table.head(room), table.slice(room)
            room -= part.height
            for block in lines(part, "<row>", pieces, "</row>"):
                size += len(block)
                yield block


def _widths(frame: Frame) -> list[int]:
    """In characters, from the first rows. A number or date in too narrow a column would show as ###."""
    table, fields = unpack(frame)
    if not fields:
        return []
    longest = table.head(1000).select(f.text("UTC").str.len_chars().max().fill_null(0).alias(f.key) for f in fields)
    return [
        min(max(FIXED_WIDTHS.get(column.kind, length + 1), len(column.name), 9), 60) + 2
        for column, length in zip(frame.columns, longest.row(0), strict=True)
    ]


def _sheet_top(widths: list[int]) -> str:
    columns = "".join(
        f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>' for n, width in enumerate(widths, 1)
    )
    return (
        f'{XML}<worksheet xmlns="{MAIN}"><sheetViews><sheetView workbookViewId="0">'
        '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        f"{columns and f'<cols>{columns}</cols>'}<sheetData>"
    )


def _parts(sheets: range) -> dict[str, str]:
    parts = {f"worksheets/sheet{n}.xml": "worksheet" for n in sheets} | {"styles.xml": "styles"}
    overrides = "".join(
        f'<Override PartName="/xl/{path}" ContentType="{CONTENT}.{kind}+xml"/>'
        for path, kind in (parts | {"workbook.xml": "sheet.main"}).items()
    )
    names = "".join(f'<sheet name="Sheet{n}" sheetId="{n}" r:id="rId{n}"/>' for n in sheets)
    return {
        "[Content_Types].xml": f'<Types xmlns="{SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{overrides}</Types>',
        "_rels/.rels": _relations({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _relations(parts),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{RELATIONS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{names}</sheets></workbook>",
        "xl/styles.xml": _styles(),
    }


def _relations(parts: dict[str, str]) -> str:
    items = "".join(
        f'<Relationship Id="rId{n}" Type="{RELATIONS}/{kind}" Target="{path}"/>'
        for n, (path, kind) in enumerate(parts.items(), 1)
    )
    return f'<Relationships xmlns="{SCHEMAS}/package/2006/relationships">{items}</Relationships>'


def _styles() -> str:
    """The cell formats are in the order of `cells.Style`."""
    boolean = ";".join(f"&quot;{word}&quot;" for word in ("TRUE", "TRUE", "FALSE"))
    fixed = [f"{0:.{places}f}" for places in range(MAX_DIGITS + 1)]
    codes = dict(enumerate([r"yyyy\-mm\-dd", "hh:mm:ss", r"yyyy\-mm\-dd\ hh:mm:ss", boolean, *fixed], 164))
    numbers = "".join(f'<numFmt numFmtId="{id}" formatCode="{code}"/>' for id, code in codes.items())
    font = '<font>{}<sz val="11"/><name val="Calibri"/><family val="2"/></font>'
    xf = '<xf numFmtId="{}" fontId="{}" fillId="0" borderId="0" xfId="0" applyNumberFormat="1" applyFont="1"/>'
    formats = [xf.format(0, 0), xf.format(0, 1), *(xf.format(id, 0) for id in codes)]
    return (
        f'<styleSheet xmlns="{MAIN}"><numFmts count="{len(codes)}">{numbers}</numFmts>'
        f'<fonts count="2">{font.format("")}{font.format("<b/>")}</fonts>'
        '<fills count="2"><fill><patternFill patternType="none"/></fill>'
        '<fill><patternFill patternType="gray125"/></fill></fills>'
        '<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
        '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
        f'<cellXfs count="{len(formats)}">{"".join(formats)}</cellXfs>'
        '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
    )
