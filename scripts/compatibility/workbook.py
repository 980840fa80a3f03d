"""Our workbook, read by two readers from npm."""

import json
import os
import subprocess
import tempfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

from exportjobs import RowsDataset, testing
from scripts.compatibility import programs

NAMES = ["id", "note", "total", "weight", "paid", "day", "at"]
# The last rows have gaps, which a reader can place only by the cells' references.
ROWS = [
    *(
        (n, f"note {n}", Decimal("19.90"), n / 8, n % 2 == 0, date(2026, 1, 31), datetime(2026, 7, 1, 12))
        for n in range(5000)
    ),
    (None, "<é> & 😀", None, -1.5, None, date(1999, 12, 31), None),
    (7, None, None, None, False, None, datetime(2026, 1, 1, 6)),
]
READER = """
const [path, width] = [process.argv[1], Number(process.argv[2])];
(async () => {
  const book = await new (require("exceljs").Workbook)().xlsx.readFile(path);
  const exceljs = [];
  book.worksheets[0].eachRow((row) => exceljs.push(Array.from({ length: width }, (_, n) => row.getCell(n + 1).value)));
  const library = require("read-excel-file/node");
  const simple = await (library.readSheet ?? library.default ?? library)(path);
  console.log(JSON.stringify({ exceljs, "read-excel-file": simple }));
})();
"""


def workbook():
    """An XLSX export in npm's exceljs and read-excel-file, cell by cell."""
    modules, versions = programs.npm("exceljs", "read-excel-file")
    content = testing.run(RowsDataset("orders", rows=lambda ctx: ROWS, columns=NAMES), {"format": "xlsx"}).content
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "orders.xlsx")).write_bytes(content)
        command = [programs.apt("node", "nodejs"), "-e", READER, path, str(len(NAMES))]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"NODE_PATH": str(modules)}))
    expected = [NAMES, *([_in_javascript(value) for value in row] for row in ROWS)]
    for library in versions:
        for number, (row, wanted) in enumerate(zip(found[library], expected, strict=True), 1):
            assert row == wanted, f"{library} read row {number} as {row}, not {wanted}"
    return ", ".join(f"{library} {version}" for library, version in versions.items())


def _in_javascript(value):
    if isinstance(value, date):
        return f"{value:%Y-%m-%dT%H:%M:%S}.000Z"
    return float(value) if isinstance(value, Decimal) else value
