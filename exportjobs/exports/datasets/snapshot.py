"""Reading several datasets from one snapshot of each source."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from exportjobs.exports.datasets.base import Dataset
from exportjobs.exports.datasets.database import DatabaseDataset, estimate_of
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.sources.base import Session, Source
from exportjobs.exports.sources.interruptible import connected
from exportjobs.exports.sql.select import Relation
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context


@contextmanager
def one_snapshot(ctx: Context, members: Iterable[tuple[Dataset, ExportRequest]]) -> Iterator[dict[str, Session]]:
    """Yield a session for each of the members' sources, by the source's key, with its snapshot taken.

    Pass them to each member's `read`. Read the members one after another, on this thread, each to its end.
    """
    sources: dict[str, Source] = {}
    relations: dict[str, list[Relation]] = defaultdict(list)
    for dataset, request in members:
        if isinstance(dataset, DatabaseDataset):
            source, relation = dataset.locate(ctx, request)
            sources.setdefault(source.key, source)
            relations[source.key].append(relation)
    with ExitStack() as stack:
        sessions = {key: stack.enter_context(connected(source, ctx.on_cancel)) for key, source in sources.items()}
        for key, session in sessions.items():
            session.begin(relations[key])
        yield sessions


def estimated_rows(ctx: Context, dataset: Dataset, plan: Plan, sessions: Mapping[str, Session]) -> int | None:
    """Return the database's estimate of how many rows a member will have, if it has one."""
    if not isinstance(dataset, DatabaseDataset):
        return None
    source, relation = dataset.locate(ctx, plan.request)
    session = sessions[source.key]
    estimate = estimate_of(session, dataset.select(session, relation, plan.request, plan.limit))
    return estimate and min(estimate, plan.limit or estimate)
