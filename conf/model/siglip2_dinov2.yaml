# Two encoders side by side. Both see the image as the first one frames it.
_target_: deepal.models.joined
name: google/siglip2-base-patch16-224
second: facebook/dinov2-small  # or the path of a local copy
dropout: 0.3
pretrained: true  # or the path of a local copy of the first
frozen: true  # false fine-tunes the whole model
layers: auto  # of a frozen trunk: inner, or only the last
tune: full  # or lora, or last: what trains where it is not frozen
