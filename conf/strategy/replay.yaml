_target_: deepal.strategies.replay.Replay
run: null  # the run folder whose picks are asked for again
