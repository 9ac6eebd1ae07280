"""Training: one learner for the whole run, and a fresh LightningModule and Trainer each round."""

from deepal.learner.examples import Examples
from deepal.learner.learner import Learner
from deepal.learner.settings import Training

__all__ = ["Examples", "Learner", "Training"]
