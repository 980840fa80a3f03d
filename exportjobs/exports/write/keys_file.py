"""`with_keys`: the file of every present key, which is written after the rows and from the same snapshot."""

from exportjobs.exports.formats import file_name
from exportjobs.exports.model.rows import ReadKeys
from exportjobs.exports.write.parts import with_suffix
from exportjobs.exports.write.plan import Plan
from exportjobs.exports.write.progress import Progress
from exportjobs.exports.write.single_file import write_file
from exportjobs.results.output import Outputs
from exportjobs.tasks.context import Context


def write_keys(ctx: Context, plan: Plan, outputs: Outputs, stem: str, read_keys: ReadKeys) -> None:
    """Add the file to the end of the job's files."""
    request = plan.request
    name = file_name(with_suffix(stem, ".keys"), request.format, request.compression)
    counter = Context(ctx.job_id, ctx.owner, ctx.context, ctx.canceled)  # Keys do not count as the job's rows.
    with outputs.open(name) as file, read_keys() as keys:
        keys = Progress(counter).track(plan, keys)
        writer = write_file(request.format, plan.target(file, counter.warn), keys.columns, keys.frames)
    outputs.put_last(len(outputs.files) - 1, counter.rows, writer.describe(), holds_keys=True)
    ctx.add_warnings(warning for code, warning in counter.warnings.items() if code not in ctx.warnings)
