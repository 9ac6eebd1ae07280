_target_: deepal.data.load_named
dataset: svhn
path: data/svhn
