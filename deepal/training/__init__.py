"""Fitting a model on labels, once for each round."""

from deepal.training.examples import Examples
from deepal.training.fitter import Fitter

__all__ = ["Examples", "Fitter"]
