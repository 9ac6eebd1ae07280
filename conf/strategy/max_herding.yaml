_target_: deepal.strategies.herding.Herding
candidates: 5000
uncertain: false
