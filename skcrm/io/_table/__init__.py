"""Logs with a column for each field: from files to sheets, and from cells to values."""
