_target_: lightning.pytorch.loggers.MLFlowLogger
experiment_name: deepal
tracking_uri: sqlite:///mlflow.db
