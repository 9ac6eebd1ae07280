# Set data.path to train/<class>/ and test/<class>/, to any tree of images, or to a zip of one.
_target_: deepal.data.load_folder
label_column: null  # of any metadata.csv or metadata.jsonl there; false reads none
