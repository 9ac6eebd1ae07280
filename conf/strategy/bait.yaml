_target_: deepal.strategies.variance_reduction.Bait
candidates: 500
