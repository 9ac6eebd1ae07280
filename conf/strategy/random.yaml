_target_: deepal.strategies.random.Random
