_target_: deepal.strategies.prob_cover.ProbCover
candidates: 5000
delta: null  # the radius of a ball among unit vectors; null finds it by purity
purity: 0.95
