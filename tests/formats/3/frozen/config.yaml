# The settings of this deepal run.
pretrained_digest: 81b4b0904677d845610820d1
embedding: '32'
layer_names:
- output
- layer 2 mean
- layer 3 centre
- layer 3 spread
- layer 3 max
layer_widths:
- 8
- 8
- 8
- 8
- 8
data:
  _target_: deepal.data.load_folder
  path: parts.zip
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
  group: (part[0-9]+)_
  size: null
  fit: squash
  range: null
  alpha: true
  bytes: false
  augment: null
  label_column: null
model:
  _target_: deepal.models.from_hub
  frozen: true
  name: trunk
  dropout: 0.3
  pretrained: true
  layers: inner
  tune: full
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
  budget: 20
  audit: 2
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
  steps: null
  epochs: null
  optimizer: null
  scheduler: null
  loss: null
  batch: null
  precision: 32
  warm_start: false
  trainer: null
  final: null
learner: probe
zero_shot: false
semi_supervised: true
logger: null
seed: 0
out: frozen
cache: null
device: auto
devices: 1
deterministic: false
accept_changes: false
choices:
  data: folder
  model: hf
  strategy: typical_herding
  labeler: files
