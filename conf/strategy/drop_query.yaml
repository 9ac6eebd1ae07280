_target_: deepal.strategies.clusters.DropQuery
candidates: 10000
rate: 0.75
members: 3
