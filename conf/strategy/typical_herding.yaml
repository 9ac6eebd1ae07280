_target_: deepal.strategies.herding.TypicalHerding
candidates: 5000
uncertain: true
