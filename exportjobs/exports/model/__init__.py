"""What an export is, with no I/O: the request, columns and their types, filters, time zones and frames."""
