_target_: deepal.labelers.Simulated
