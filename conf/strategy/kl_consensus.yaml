_target_: deepal.strategies.uncertainty.Uncertainty
score: kl_consensus
members: 20
