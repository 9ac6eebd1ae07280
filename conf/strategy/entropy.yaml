_target_: deepal.strategies.uncertainty.Uncertainty
score: entropy
members: 1
