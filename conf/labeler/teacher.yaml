_target_: deepal.deploy.teacher.load_teacher
path: null  # the run folder whose model answers
