_target_: deepal.strategies.bait.Bait
candidates: 500
