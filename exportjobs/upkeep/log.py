"""Logging for the threads that others wait on. A host's handler may block, so another thread calls it."""

import collections
import logging
import threading
import traceback
from collections.abc import Mapping

_MOST_HELD = 100_000  # Past this, the oldest lines are dropped.

_logger = logging.getLogger("exportjobs")


class DeferredLog:
    def __init__(self) -> None:
        self._records: collections.deque[logging.LogRecord] = collections.deque(maxlen=_MOST_HELD)
        self._added = threading.Event()
        self._ended = False
        self.thread = threading.Thread(target=self._run, name="exportjobs-log", daemon=True)

    def takes(self, level: int) -> bool:
        return _logger.isEnabledFor(level)

    def add(
        self,
        level: int,
        line: str,
        *args: object,
        error: BaseException | None = None,
        extra: Mapping[str, object] = {},
        logger: logging.Logger = _logger,
    ) -> None:
        if logger.isEnabledFor(level):
            exc_info = None if error is None else (type(error), error, error.__traceback__)
            record = logging.LogRecord(logger.name, level, __file__, 0, line, args, exc_info)
            vars(record).update(extra)
            self._records.append(record)
            self._added.set()

    def flush(self) -> None:
        """Hand the lines to the host's handlers, on the calling thread."""
        while True:
            try:
                record = self._records.popleft()
            except IndexError:
                return
            try:
                # The host's record factory is its own code too, and may add fields that its formatter needs.
                made = _logger.makeRecord(record.name, record.levelno, __file__, 0, record.msg, (), None)
                vars(made).update(vars(record))
                logging.getLogger(record.name).handle(made)
            except Exception:
                traceback.print_exc()

    def flush_if_no_thread(self) -> None:
        """Before a start and after a shutdown, whoever logs must call the handlers."""
        if self._records and not self.thread.is_alive():
            self.flush()

    def end(self, seconds: float) -> None:
        self._ended = True
        self._added.set()
        if self.thread.is_alive():
            self.thread.join(seconds)

    def _run(self) -> None:
        while not self._ended:
            self._added.wait()
            self._added.clear()
            self.flush()
        self.flush()
