"""Labels from Label Studio, through its API or through the files that it imports and exports."""

from deepal.labelers.label_studio.labeler import LabelStudio

__all__ = ["LabelStudio"]
