_target_: deepal.data.load_named
dataset: mnist
path: data/mnist
