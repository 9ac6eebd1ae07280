_target_: deepal.models.linear
dropout: 0.2
pretrained: false
