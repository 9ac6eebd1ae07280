_target_: deepal.data.load_named
dataset: cifar100
path: data/cifar100
