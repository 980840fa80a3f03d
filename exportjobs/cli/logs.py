"""The log of the commands that run or change jobs."""

import logging


def log_to_stderr(name: str = "exportjobs") -> None:
    """Show our log lines, unless the user's own code has set logging up."""
    logger = logging.getLogger(name)
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        layout = "[%(asctime)s] [%(process)d] [%(levelname)s] %(message)s"
        handler.setFormatter(logging.Formatter(layout, "%Y-%m-%d %H:%M:%S %z"))
        logger.addHandler(handler)
        logger.setLevel(logger.level or logging.INFO)
