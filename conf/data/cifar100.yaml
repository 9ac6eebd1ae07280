_target_: deepal.data.load_named
name: cifar100
path: data/cifar100
