_target_: deepal.models.linear
dropout: 0.3
pretrained: false
layers: auto  # of features that deepal embed wrote: inner, or only the last
