# The model that suits the data. A key that is null here keeps that model's own value.
dropout: null
pretrained: null
frozen: null
layers: null
tune: null
