# Override any key on the command line: deepal run strategy=entropy loop.budget=500
defaults:
  - _self_
  - data: digits
  - model: auto
  - strategy: typical_herding
  - labeler: auto
  - logger: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data:
  path: null      # where the data lies
  name: null      # in folders and reports; null names a report's data after its path
  imbalance: null # thin a labelled pool, so that its largest class is so many times its smallest
  classes: null   # the class names, where the data does not give them
  first_label: null  # 0 or 1: the number in a table or a shard that stands for the first class
  multilabel: false  # true: an image has any number of the classes
  descriptions: null  # words for classes whose names say too little, as {SeaLake: open water}
  encoder: null   # for ready features: the model that made them, such as siglip2
  labels: null    # a CSV of labels that exist already, with the columns key and label
  group: null     # a column, or a pattern in the path, for images that belong together; false is none
  size: null      # the side that images are resized to; null keeps small ones as they are
  fit: null       # crop, pad or squash an image of other proportions; null is squash
  range: null     # black and white in files of over 8 bits, as [0,4095]; null takes it from the pool
  alpha: null     # whether a fourth band is transparency; null judges by the pool
  bytes: null     # true gives your own module 0 to 255 if it takes bytes; null gives files as 0 to 1
  augment: null   # false, shift, flip, turn, or true for what is safe; null leaves it to the model

loop:
  initial: 20     # labels in the first query
  start: strategy # what picks it; random gives every strategy of a seed the same
  batch: 20       # labels in each later one, or a schedule such as [20,40,80], whose last repeats
  budget: 200     # labels in all; all is one round on every label
  audit: 0        # labels for a uniform sample that measures the model, and is never trained on
  validation: 0   # labels for a uniform sample that stops training early, at its best weights
  check: 0        # labels for active testing of the final model
  subset: null    # choose among a fresh random subset of this many items each round
  chunk: null     # items scored at a time; null adapts to memory
  proceed: false  # train on the answers so far, and return the rest of the query to the pool

stop:             # end before the budget is spent
  accuracy: null  # once the audit reaches this
  plateau: null   # once the audit sets no new best for this many rounds
  stable: null    # once this share of the pool's predictions holds for three rounds
  kappa: null     # once successive models agree this well by Cohen's kappa, as a mean of three rounds

train:            # null leaves it to the model's recipe
  lr: null
  steps: null
  epochs: null        # in place of steps
  optimizer: null     # a path such as torch.optim.SGD, or {_target_: torch.optim.SGD, momentum: 0.9}
  scheduler: null     # the same
  loss: null          # the same
  batch: null
  precision: auto     # 32, bf16-mixed or 16-mixed; auto is the fastest that stays true
  warm_start: false   # start each round from the last round's weights
  trainer: null       # further arguments for Lightning's Trainer, as {gradient_clip_val: 1}
  final: null         # lora or full: fine-tune a frozen trunk once, when training is over

learner: auto         # probe, a linear head in closed form, or lightning; auto is probe where it fits
zero_shot: null       # let the class names guide the model; null does so where it can read them
semi_supervised: null # train on the unlabelled pool too; null does so where it measures better
logger: null          # csv, tensorboard, mlflow or wandb
seed: 0
out: null             # the run folder; null is runs/<data>-<model>-<strategy>-<seed>
cache: null           # for decoded images and features; null is $DEEPAL_CACHE or ~/.cache/deepal
device: auto          # cpu, cuda, cuda:N or mps
devices: 1            # how many processes, each with its own GPU
deterministic: false  # bit-exact on CUDA too, at some cost in speed
accept_changes: false # let a run go on with other settings or data

# Hydra leaves no folders of its own: all output is in the run folder.
hydra:
  callbacks:
    secrets:
      _target_: deepal.cli.hiding.HideSecrets
  run:
    dir: .
  sweep:
    dir: ${sweep_root:${out}}
    subdir: .
