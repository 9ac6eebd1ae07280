_target_: deepal.strategies.hierarchical.Hierarchical
candidates: 2000
