"""`tests.support.app:app` serves the shared tasks to anyone, with settings from the environment."""

from exportjobs import Manager, create_app, open_access
from tests.support import tasks

jobs = tasks.register(Manager())
app = create_app(jobs, auth=open_access)
