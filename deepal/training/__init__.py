"""Training: one learner for the whole run, and a fresh LightningModule and Trainer each round."""

from deepal.training.examples import Examples
from deepal.training.fitter import Fitter
from deepal.training.settings import Training

__all__ = ["Examples", "Fitter", "Training"]
