_target_: deepal.labelers.Files
