"""The public surface only grows, and only on purpose."""

from pathlib import Path

import pytest

surface = pytest.importorskip("tests.surface", reason="needs the page extra").surface

FROZEN = set(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines())


def test_nothing_has_left_the_public_surface():
    assert sorted(FROZEN - set(surface())) == []


def test_additions_to_the_public_surface_are_deliberate():
    assert sorted(set(surface()) - FROZEN) == []
