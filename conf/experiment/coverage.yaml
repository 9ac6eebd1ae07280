# @package _global_
# Strategies that cover the pool, which suit small budgets.
out: runs/coverage
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
      strategy: random,typical_herding,typiclust,drop_query,badge
