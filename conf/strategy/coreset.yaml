# Another name for k_center.
_target_: deepal.strategies.k_center.KCenter
candidates: 20000
