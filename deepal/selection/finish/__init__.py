"""Labelling a whole pool within a stated error.

`tally` proves the bound, and trusts nothing that the model says. `forecast` only saves labels.
"""
