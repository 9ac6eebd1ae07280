# Set data.path to a CSV, Parquet or JSON Lines file, to a folder of them, or to a pattern.
_target_: deepal.data.load_table
image_column: null  # paths, URLs or the images' bytes; null finds the usual names
label_column: null  # any labels; null finds the usual names, and false reads none
