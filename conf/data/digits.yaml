_target_: deepal.data.load_digits
