"""A resumable dataset that takes as long as it is told to, and the check of its rows."""

import contextlib
import math

from exportjobs import SqlDataset
from tests.support.readers import read


class Paced(SqlDataset):
    """The table `keyed`, at about `pace` rows a second, in 20 frames a second.

    With `stall_after`, each attempt reads only that many rows, and then waits to be interrupted.
    """

    def __init__(self, name, source, pace, stall_after=math.inf, **options):
        super().__init__(name, source=source, table="keyed", resume_by="id", **options)
        self._frame_rows, self._stall_after = max(int(pace / 20), 1), stall_after

    @contextlib.contextmanager
    def fetch(self, ctx, *arguments):
        def frames():
            count = 0
            for frame in rows.frames:
                for start in range(0, frame.values.height, self._frame_rows):
                    piece = frame.slice(start, self._frame_rows)
                    count += piece.values.height
                    ctx.sleep(3600 if count > self._stall_after else 0.05 * piece.values.height / self._frame_rows)
                    yield piece

        with super().fetch(ctx, *arguments) as rows:
            yield rows._replace(frames=frames())


def fill(db, count, width=40):
    db.create("keyed", "id integer PRIMARY KEY, note text")
    db.execute(f"INSERT INTO keyed SELECT n, '{'x' * width}' || n FROM ({db.numbers(count)}) AS numbers")


def has_each_row_once(files, count, format="csv", compression=None):
    """Whether these files' bytes hold the first `count` rows, in order, each with its own note."""
    rows = [row for data in files for row in read(format, data, compression)[1:]]
    return [(int(key), int(note.lstrip("x"))) for key, note in rows] == [(n, n) for n in range(1, count + 1)]
