_target_: deepal.models.linear
dropout: 0.3
pretrained: false
