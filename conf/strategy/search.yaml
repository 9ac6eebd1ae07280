_target_: deepal.strategies.search.Search
target: null  # the class to find more of
candidates: 5000
