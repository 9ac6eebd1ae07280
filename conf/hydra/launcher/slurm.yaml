# One Slurm job a run. One that is pre-empted or out of time requeues, and resumes in its folder.
defaults:
  - submitit_slurm
name: deepal
timeout_min: 240
max_num_timeout: 20
cpus_per_task: 4
gpus_per_node: 1
