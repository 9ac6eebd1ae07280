_target_: deepal.strategies.uncertainty.Uncertainty
score: vote_entropy
power: null
committee: dropout  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
