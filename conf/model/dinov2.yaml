_target_: deepal.models.from_hub
name: facebook/dinov2-small
dropout: 0.3
pretrained: true  # or the path of a local copy
frozen: true  # false fine-tunes the whole model
