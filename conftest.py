"""Doctests import every module, and a GPU machine may lack the `page` extra."""

from importlib.util import find_spec

if not (find_spec("fastapi") and find_spec("uvicorn")):
    collect_ignore = ["deepal/page", "tests/page", "tests/surface.py"]
