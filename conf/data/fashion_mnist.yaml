_target_: deepal.data.load_named
dataset: fashion_mnist
path: data/fashion_mnist
