_target_: deepal.strategies.information_density.InformationDensity
candidates: 20000
beta: 1
