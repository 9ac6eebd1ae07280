_target_: deepal.strategies.clusters.InformationDensity
candidates: 20000
beta: 1
