_target_: deepal.labelers.Simulated
noise: null  # the chance that an answer is another class
