"""Where the parts are put together, for the commands and for Python callers."""
