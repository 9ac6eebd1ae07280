_target_: deepal.strategies.galaxy.Galaxy
candidates: 20000
