_target_: deepal.data.load_named
dataset: cifar10
path: data/cifar10
