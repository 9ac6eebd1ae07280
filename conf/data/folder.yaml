# Set data.path to train/<class>/ and test/<class>/, or to any tree of unlabelled images.
_target_: deepal.data.load_folder
