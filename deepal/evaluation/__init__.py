"""How good the model is, and whether to go on."""
