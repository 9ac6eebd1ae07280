"""A scanner reads one format into a `Scan`, and `load.dataset_of` makes a data set of any."""
