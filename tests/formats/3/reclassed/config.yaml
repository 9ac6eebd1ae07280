# The settings of this deepal run.
pretrained_digest: null
embedding: null
layer_names: null
layer_widths: null
data:
  _target_: deepal.data.load_folder
  path: photos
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
  bytes: false
  augment: null
  label_column: null
model:
  _target_: deepal.models.linear
  dropout: 0.3
  pretrained: false
  layers: last
strategy:
  _target_: deepal.strategies.herding.TypicalHerding
  candidates: 5000
  uncertain: true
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
out: reclassed
cache: null
device: auto
devices: 1
deterministic: false
accept_changes: false
choices:
  data: folder
  model: linear
  strategy: typical_herding
  labeler: files
