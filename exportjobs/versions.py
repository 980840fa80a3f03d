"""The oldest versions of the libraries that we share with Flask.

`setup.cfg` asks for any version of these. Flask 1 sets no upper bound on them and breaks with their newer versions, so
a lower bound of ours would let pip break a working app without a warning. They are checked here instead, when needed.
"""

import contextlib
from importlib import metadata

from exportjobs.errors import ConfigError

OLDEST_MAJOR = {"click": 8, "werkzeug": 2}


def require_recent(library: str) -> None:
    with contextlib.suppress(metadata.PackageNotFoundError):  # A frozen program may have no metadata.
        found, oldest = metadata.version(library), OLDEST_MAJOR[library]
        if int(found.partition(".")[0]) < oldest:
            raise ConfigError(
                f"exportjobs needs {library} {oldest}.0 or later, and this is {found}. In a Flask app, upgrade"
                f" Flask with it: pip install 'flask>=2'. Anywhere else: pip install '{library}>={oldest}'"
            )
