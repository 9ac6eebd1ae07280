_target_: lightning.pytorch.loggers.CSVLogger
name: csv
version: 0
