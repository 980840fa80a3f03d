"""From a `Select` to rows: prefetching, streams, `resume_by` and `changed_by`."""
