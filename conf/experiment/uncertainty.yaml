# @package _global_
# The scores of one model.
out: runs/uncertainty
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
      strategy: random,least_confidence,margin,entropy,power
