_target_: deepal.models.mlp
dropout: 0.3
pretrained: false
width: 256
