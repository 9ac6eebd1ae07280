"""Where labels come from."""

from deepal.labelers.automatic import Function, Teacher
from deepal.labelers.base import Labeler, LabelerContext
from deepal.labelers.files import Files
from deepal.labelers.simulated import Simulated

__all__ = ["Files", "Function", "Labeler", "LabelerContext", "Simulated", "Teacher"]
