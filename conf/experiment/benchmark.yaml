# @package _global_
# Ten strategies at a low and a high budget. Add your data sets, as in data.path=a,b,c
loop:
  start: random
out: runs/benchmark
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      +protocol: low,high
      seed: range(5)
      strategy: random,margin,coreset,badge,bait,typiclust,prob_cover,drop_query,alfa_mix,typical_herding
