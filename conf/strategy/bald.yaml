# Another name for kl_consensus.
_target_: deepal.strategies.uncertainty.Uncertainty
score: kl_consensus
power: null
committee: dropout  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
