"""The benchmark: our figures beside the peers', from one run. `scripts/bench` runs it."""
