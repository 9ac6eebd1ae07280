"""Training: one LightningModule for the whole run, and a fresh Trainer each round."""

from deepal.learner.examples import Examples
from deepal.learner.module import Learner
from deepal.learner.settings import Training

__all__ = ["Examples", "Learner", "Training"]
