_target_: deepal.models.resnet18
dropout: 0.2
pretrained: false
frozen: false  # train the head only, on cached features of the pretrained trunk
layers: auto  # of a frozen trunk: inner, or only the last
tune: full  # or lora, or last: what trains where it is not frozen
