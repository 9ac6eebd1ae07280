_target_: lightning.pytorch.loggers.TensorBoardLogger
name: tensorboard
version: 0
default_hp_metric: false
