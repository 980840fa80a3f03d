"""Parquet's second pass. All of an export's files have one schema, so a late change of type makes earlier ones drafts.

Each draft is read back and written again with the final types. The source is not read again.
"""

from exportjobs.exports.write.checkpoint import AllRead, Rewriting
from exportjobs.exports.write.job_files import JobFiles
from exportjobs.tasks.context import Context


def rewrite_drafts(ctx: Context, files: JobFiles) -> None:
    if isinstance(stage := files.checkpoint.stage, Rewriting):
        _rewrite(ctx, files, stage)
    # Rewriting a draft may itself widen a type, so the search begins again after each round.
    while drafts := [at for at, version in enumerate(files.checkpoint.type_versions) if version != files.types.changes]:
        for index in drafts:
            _rewrite(ctx, files, Rewriting(index))


def _rewrite(ctx: Context, files: JobFiles, stage: Rewriting) -> None:
    with files.read(stage.index) as draft, files.open(stage.index, (), stage.file) as file:
        draft.seek(stage.offset)
        for frame in file.writer.frames_in(draft):
            file.rows += frame.height
            file.writer.write(frame)
            del frame
            if files.is_save_due() or (files.saves_within_files and ctx.canceled.is_set()):
                files.save(Rewriting(stage.index, draft.tell(), file.checkpoint()))
            ctx.check()
    files.save_between_files(AllRead())
