# @package _global_
# BALD against random picks on MNIST, after Gal, Islam and Ghahramani (2017).
defaults:
  - override /data: mnist
  - override /model: gal2017

loop:
  initial: 20
  validation: 100
  batch: 10
  budget: 1120  # the first 20, the 100 for validation, and 100 rounds
  subset: 2000
train:
  optimizer:
    _target_: torch.optim.Adam
    lr: 0.003
  steps: 300
  batch: 32
out: runs/gal2017
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(3)
      strategy: kl_consensus,random
