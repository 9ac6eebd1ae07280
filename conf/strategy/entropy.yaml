_target_: deepal.strategies.uncertainty.Uncertainty
score: entropy
power: null
committee: none  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
