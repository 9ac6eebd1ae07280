_target_: deepal.models.resnet18
dropout: 0.2
pretrained: false
