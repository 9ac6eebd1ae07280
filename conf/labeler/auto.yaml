# simulated where the data has labels, and files where it has none.
noise: null  # as for simulated
