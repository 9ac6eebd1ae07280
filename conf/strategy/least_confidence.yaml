_target_: deepal.strategies.uncertainty.Uncertainty
score: least_confidence
members: 1
