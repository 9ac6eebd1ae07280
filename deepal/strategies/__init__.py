"""Ways to choose what to label. Each is named by its config in conf/strategy."""

from deepal.strategies.base import Strategy

__all__ = ["Strategy"]
