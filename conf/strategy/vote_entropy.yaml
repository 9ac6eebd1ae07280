_target_: deepal.strategies.uncertainty.Uncertainty
score: vote_entropy
members: 20
