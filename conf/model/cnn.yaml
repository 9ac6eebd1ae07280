_target_: deepal.models.cnn
dropout: 0.3
pretrained: false
width: null  # filters in the first stage; null is 16 for grey images and 32 for colour
frozen: false  # train the head only, on cached features of the pretrained trunk
