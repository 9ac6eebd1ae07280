# Set data.path to a folder of tar shards, or to a pattern such as "shards/{000..099}.tar".
_target_: deepal.data.load_webdataset
image_column: null  # the member of a sample to label, such as left.png; null takes the photo
