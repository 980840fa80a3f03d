"""The XLSX format."""
