"""The handlers of the HTTP API. `web/route_table.py` lists every route."""
