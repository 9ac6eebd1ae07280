"""Moved. Configs and run folders name this path."""

from deepal.strategies.batch_bald import BatchBald as BatchBald
from deepal.strategies.epig import Epig as Epig
