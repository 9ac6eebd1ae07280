_target_: deepal.data.load_named
name: cifar10
path: data/cifar10
