_target_: deepal.strategies.spread.Badge
candidates: 20000
