"""A trained run in use: predicting, exporting and teaching."""
