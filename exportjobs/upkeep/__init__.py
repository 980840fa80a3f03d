"""The background loops: heartbeat, rescue, timeouts and retention."""
