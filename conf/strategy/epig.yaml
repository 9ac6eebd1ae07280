_target_: deepal.strategies.epig.Epig
candidates: 2000
targets: 100
committee: dropout  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
