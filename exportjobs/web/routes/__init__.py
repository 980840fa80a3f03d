"""The handlers of the HTTP API. `table` lists every route."""
