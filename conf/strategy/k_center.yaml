_target_: deepal.strategies.spread.KCenter
candidates: 20000
