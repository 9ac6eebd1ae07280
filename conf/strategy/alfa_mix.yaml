_target_: deepal.strategies.alfa_mix.AlfaMix
candidates: 10000
epsilon: 0.2
