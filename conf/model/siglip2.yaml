_target_: deepal.models.from_hub
name: google/siglip2-base-patch16-224
dropout: 0.3
pretrained: true  # or the path of a local copy
frozen: true  # false fine-tunes the whole model
