"""Parquet: frames gathered into row groups. When a column must widen, the file is rewritten, not the source reread."""

from collections.abc import Iterator
from typing import BinaryIO

from exportjobs.exports.formats import Target
from exportjobs.exports.formats.lines import behind
from exportjobs.exports.formats.parquet.rowgroups import Group, RowGroups, tables_in
from exportjobs.exports.formats.parquet.types import frame_of, own_type, typed_table
from exportjobs.exports.model.columns import SourceColumn, unique_names
from exportjobs.exports.model.frames import Frame

GROUP_BYTES = 12 << 20


def write(columns: tuple[SourceColumn, ...], frames: Iterator[Frame], target: Target) -> bool:
    if not target.types.schema:
        # Spark refuses a file with names that differ only by letter case.
        names = dict(zip(unique_names([column.name for column in columns], str.casefold), columns, strict=True))
        target.types.schema = {name: own_type(column) for name, column in names.items()}
        if renamed := [f"{column.name!r} is {name!r}" for name, column in names.items() if name != column.name]:
            detail = f"Names that differ only by letter case got a suffix: {', '.join(renamed)}."
            target.warn("columns_renamed", detail, len(renamed))
    types, pause = target.types, target.pause
    file = RowGroups(target.file.write, pause.state)
    with behind(file.add, lambda group: group.table.estimated_size()) as add:
        for group in _groups(frames):
            table = typed_table(group, types)
            group.clear()
            add(Group(table, unknown=types.schema.keys() - types.filled))
            del table
    if pause.wanted:
        pause.state = file.state()
        return False
    file.finish(types.schema)
    if widened := [repr(name) for name in types.schema if types.widened.get(name) is False]:
        detail = f"Written as another type, to keep values that the column's own cannot hold: {', '.join(widened)}."
        target.warn("columns_widened", detail, len(widened))
        types.widened = dict.fromkeys(types.widened, True)
    return file.has_only(types.schema)


def frames_in(draft: BinaryIO) -> Iterator[Frame]:
    return map(frame_of, tables_in(draft))


def _groups(frames: Iterator[Frame]) -> Iterator[list[Frame]]:
    group: list[Frame] = []
    size = 0.0
    for frame in frames:
        if frame.values.is_empty():
            continue
        group.append(frame)
        # The estimate leaves out each string's header, and what a series costs however short it is.
        size += frame.values.estimated_size() + (16 * frame.values.height + 1024) * frame.values.width
        size += 3 * max(series.estimated_size() for series in frame.values)  # the copies made to encode one column
        size += sum(misfits.estimated_size() for misfits in frame.misfits.values())
        if size >= GROUP_BYTES:
            del frame
            yield group
            group, size = [], 0
    if group:
        yield group
