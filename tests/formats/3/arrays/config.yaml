# The settings of this deepal run.
pretrained_digest: null
embedding: null
layer_names: null
layer_widths: null
data:
  _target_: deepal.data.load_arrays
  path: arrays.npz
  name: null
  imbalance: null
  classes:
  - red
  - blue
  first_label: null
  multilabel: false
  descriptions: null
  encoder: null
  labels: null
  group: null
  size: null
  fit: squash
  range: null
  alpha: true
  bytes: true
  augment: null
  images: null
model:
  _target_: deepal.models.mlp
  dropout: 0.3
  pretrained: false
  width: 4
strategy:
  _target_: deepal.strategies.uncertainty.Uncertainty
  score: margin
  power: null
  committee: none
  members: null
  bootstrap: false
labeler:
  _target_: deepal.labelers.Files
loop:
  initial: 6
  start: strategy
  batch: 4
  budget: 18
  audit: 0
  validation: 0
  check: 0
  subset: null
  chunk: null
  proceed: false
stop:
  accuracy: null
  plateau: null
  stable: null
  kappa: null
train:
  lr: null
  steps: 20
  epochs: null
  optimizer: null
  scheduler: null
  loss: null
  batch: null
  precision: auto
  warm_start: false
  trainer: null
  final: null
learner: lightning
zero_shot: false
semi_supervised: false
logger: null
seed: 0
out: arrays
cache: null
device: auto
devices: 1
deterministic: false
accept_changes: false
choices:
  data: arrays
  model: mlp
  strategy: margin
  labeler: files
