"""The app that `restarts` serves."""

import json
import os

from exportjobs import Manager, create_app, open_access
from exportjobs.exports.write import checkpoint
from tests.support.paced import Paced

options = json.loads(os.environ["PACED_OPTIONS"])
if "stall_after" in options:  # A short test cannot wait for the usual time between saves.
    checkpoint.SAVE_EVERY = 0
jobs = Manager()
jobs.register(Paced("keyed", **options))
app = create_app(jobs, auth=open_access)
