_target_: deepal.data.load_named
name: mnist
path: data/mnist
