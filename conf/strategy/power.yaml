# Draws in proportion to score ** power. Any of the five scores will do.
_target_: deepal.strategies.uncertainty.Uncertainty
score: margin
power: 4
committee: none  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
