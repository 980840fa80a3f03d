"""CSV: for spreadsheets and programs, for a database's own loader, and in older encodings."""
