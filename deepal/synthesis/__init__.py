"""Membership queries: the learner makes the items that it asks about."""

from deepal.synthesis.bisect import Bisect

__all__ = ["Bisect"]
