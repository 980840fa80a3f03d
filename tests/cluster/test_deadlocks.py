"""No deadlock of a PostgreSQL store reaches a caller."""

import threading
from concurrent.futures import ThreadPoolExecutor

from exportjobs.store import counters, finish
from tests.support.processes import eventually


def deadlocks(sql):
    return sql.execute("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()").fetchone()[0]


def test_two_processes_that_lock_the_same_jobs_in_opposite_orders_both_succeed(manager, sql):
    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET deadlock_timeout = '20ms'")
    nodes, both_hold_one = [manager(), manager()], [threading.Event(), threading.Event()]
    ids = [node.submit("echo").id for node in nodes]

    def cancel_both(number):
        def verb(tx):
            finish.cancel(tx, ids[number], "service")
            both_hold_one[number].set()
            both_hold_one[1 - number].wait()
            finish.cancel(tx, ids[1 - number], "service")

        nodes[number].store.write(verb)

    with ThreadPoolExecutor() as threads:
        list(threads.map(cancel_both, [0, 1]))
    eventually(lambda: deadlocks(sql))
    assert counters.totals(nodes[0].store)["finished canceled echo"] == 2


def test_racing_submits_cancels_and_sweeps_with_a_hook_all_succeed(manager):
    nodes = [manager(retention=0.05, queue_size=1000) for _ in range(2)]
    for node in nodes:
        node.on_finish(repr)
        node.start()

    def race(number):
        node, job = nodes[number % 2], nodes[number // 2 % 2].submit("echo")
        node.store.write(lambda tx: finish.cancel(tx, job.id, "service"))
        node.store.write(counters.tidy)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(race, range(80)))
    eventually(lambda: sum(n for name, n in counters.totals(nodes[0].store).items() if "finished" in name) == 80)
