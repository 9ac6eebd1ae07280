_target_: deepal.data.load_named
name: fashion_mnist
path: data/fashion_mnist
