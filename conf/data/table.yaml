# Set data.path to a CSV, Parquet, JSON, list or workbook file, to a folder of them, or to a pattern.
_target_: deepal.data.load_table
image_column: null  # paths, ids, URLs or the images' bytes; null finds the usual names
label_column: null  # any labels; null finds the usual names, and false reads none
images: null        # the folder of the images, if the table's names fit several files
