_target_: deepal.strategies.error_reduction.ErrorReduction
loss: log  # or zero_one
candidates: 1000
targets: 500
