"""Why active learning works and when it fails, as code that runs. NumPy and SciPy only.

A hypothesis class is a boolean matrix [H, P]: a row for each hypothesis, a column for each point.
"""

from deepal.theory.bias import sampling_bias
from deepal.theory.bounds import active_bound, pac_bound
from deepal.theory.disagreement import (
    disagreement_coefficient,
    disagreement_region,
    intervals,
    singletons,
    thresholds,
    version_space,
)
from deepal.theory.learners import a_squared, binary_search, cal, passive
from deepal.theory.search import label_complexity
from deepal.theory.tree import query_tree

__all__ = [
    "a_squared",
    "active_bound",
    "binary_search",
    "cal",
    "disagreement_coefficient",
    "disagreement_region",
    "intervals",
    "label_complexity",
    "pac_bound",
    "passive",
    "query_tree",
    "sampling_bias",
    "singletons",
    "thresholds",
    "version_space",
]
