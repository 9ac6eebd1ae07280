_target_: deepal.strategies.uncertainty.Uncertainty
score: margin
members: 1
