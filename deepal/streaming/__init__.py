"""Stream-based active learning: items arrive in order, and each is bought or dropped at once."""

from deepal.selection.stream import Arrivals, StreamSelector
from deepal.streaming.rules import Adaptive, Iwal, Random, Rule, Threshold

__all__ = ["Adaptive", "Arrivals", "Iwal", "Random", "Rule", "StreamSelector", "Threshold"]
