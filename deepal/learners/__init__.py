"""Fitting a model on labels, once for each round."""

from deepal.learners.examples import Examples
from deepal.learners.fitter import Fitter

__all__ = ["Examples", "Fitter"]
