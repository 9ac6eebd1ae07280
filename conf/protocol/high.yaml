# @package _global_
loop:
  initial: 100
  batch: 100
  budget: 800
