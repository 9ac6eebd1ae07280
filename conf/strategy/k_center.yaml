_target_: deepal.strategies.k_center.KCenter
candidates: 20000
