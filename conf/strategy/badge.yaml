_target_: deepal.strategies.badge.Badge
candidates: 20000
