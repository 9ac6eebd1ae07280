# @package _global_
loop:
  initial: 10
  batch: 10
  budget: 100
