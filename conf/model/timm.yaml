_target_: deepal.models.from_timm
name: resnet18.a1_in1k
dropout: 0.3
pretrained: true  # or the path of a local copy
frozen: true  # false fine-tunes the whole model
