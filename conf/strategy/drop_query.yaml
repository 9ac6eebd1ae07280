_target_: deepal.strategies.drop_query.DropQuery
candidates: 10000
rate: 0.75
members: 3
