"""Running a web request again on a worker, so that its response becomes a job's file.

`host.Host` answers the first request, and stores it encrypted (`request`). A worker's `task.ReplayTask` sends it
through the host's WSGI stack, and saves the response (`response`) or the rows that `export` was given (`view`). The
adapters for Django, Flask and plain WSGI are in `contrib`.
"""
