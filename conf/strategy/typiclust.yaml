_target_: deepal.strategies.clusters.TypiClust
candidates: 10000
