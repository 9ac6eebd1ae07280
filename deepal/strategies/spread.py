"""Moved. Configs and run folders name this path."""

from deepal.strategies.badge import Badge as Badge
from deepal.strategies.k_center import KCenter as KCenter
