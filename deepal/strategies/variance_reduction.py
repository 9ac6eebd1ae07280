"""Moved. Configs and run folders name this path."""

from deepal.strategies.bait import Bait as Bait
