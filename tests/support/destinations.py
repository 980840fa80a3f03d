"""A kind of delivery whose work is a test's own function."""

from exportjobs.job import DELIVERY
from exportjobs.tasks.follow_up import Handler


class FunctionDestination(Handler):
    kind = DELIVERY

    def __init__(self, jobs, name, function, **options):
        self.name, self.function = name, function
        vars(self).update(options)
        jobs.registry.add_handler(self)

    def run(self, attempt):
        self.function(attempt)
