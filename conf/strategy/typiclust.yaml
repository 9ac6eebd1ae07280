_target_: deepal.strategies.typiclust.TypiClust
candidates: 10000
