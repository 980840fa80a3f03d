"""One small job API, built on each contender. `POST /v1/jobs {"task": "noop"}` gives an id, and a GET its status.

`noop` returns the time at which it ran, and `hold` keeps a worker busy. BENCH_STORE says where jobs are kept.
"""
