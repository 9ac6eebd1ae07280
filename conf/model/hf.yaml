_target_: deepal.models.from_hub
name: google/vit-base-patch16-224
dropout: 0.3
pretrained: true  # or the path of a local copy
frozen: true  # false fine-tunes the whole model
layers: auto  # of a frozen trunk: inner, or only the last
tune: full  # or lora, or last: what trains where it is not frozen
