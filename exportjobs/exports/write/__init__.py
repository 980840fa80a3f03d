"""From rows to files: the loop, checkpoints and parts."""
