# One Slurm job a run. One that is pre-empted or out of time requeues, and resumes in its folder.
defaults:
  - submitit_slurm
name: deepal
timeout_min: 240
max_num_timeout: 20
array_parallelism: 10000  # submitit's own default would hold an array to 256 jobs at a time
cpus_per_task: 16  # fewer cannot decode images as fast as a GPU embeds them
gpus_per_node: 1
