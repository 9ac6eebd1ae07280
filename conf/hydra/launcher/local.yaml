# Jobs side by side on this machine. They share its GPUs and divide its threads.
defaults:
  - joblib
n_jobs: 2
