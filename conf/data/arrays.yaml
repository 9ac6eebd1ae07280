# Set data.path to an .npz, or to a folder of .npy files: x_train, y_train, x_test, y_test.
_target_: deepal.data.load_arrays
images: null  # for the output of deepal embed: the folder of its images, if that has moved
