_target_: deepal.strategies.batch_bald.BatchBald
candidates: 1000
samples: 300
committee: dropout  # none, dropout or ensemble
members: null  # null is 20 dropout masks, or 3 models
bootstrap: false
