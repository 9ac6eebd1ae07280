"""Stream-based active learning: items arrive in order, and each is bought or dropped at once."""

from deepal.streaming.rules import Adaptive, Iwal, Random, Rule, Threshold

__all__ = ["Adaptive", "Iwal", "Random", "Rule", "Threshold"]
