_target_: lightning.pytorch.loggers.WandbLogger
project: deepal
resume: allow
offline: false
