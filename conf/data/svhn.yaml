_target_: deepal.data.load_named
name: svhn
path: data/svhn
