# @package _global_
# The scores of an MC-dropout committee.
out: runs/committees
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(5)
      strategy: random,vote_entropy,soft_vote_entropy,kl_consensus,batch_bald
