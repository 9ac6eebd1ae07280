"""A run's settings: the shipped presets, and the typed `RunConfig` that is made from them."""
