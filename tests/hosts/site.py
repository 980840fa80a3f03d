"""The app that these tests serve. `/threads` tells what it knows of its host."""

from exportjobs import Manager, create_app, hosts, open_access
from tests.hosts import work


def app(environ, start_response):
    if environ["PATH_INFO"] != "/threads":
        return api(environ, start_response)
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [b"%d" % hosts.request_threads(environ)]


jobs = Manager()
api = create_app(jobs, auth=open_access)
work.register(jobs)  # after `create_app`, as an app may
