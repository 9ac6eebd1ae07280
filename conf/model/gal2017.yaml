# The network of Gal, Islam and Ghahramani (2017), for 28×28 grey images of ten classes.
_target_: torch.nn.Sequential
_args_:
  - {_target_: torch.nn.Conv2d, _args_: [1, 32, 4]}
  - {_target_: torch.nn.ReLU}
  - {_target_: torch.nn.Conv2d, _args_: [32, 32, 4]}
  - {_target_: torch.nn.ReLU}
  - {_target_: torch.nn.MaxPool2d, kernel_size: 2}
  - {_target_: torch.nn.Dropout, p: 0.25}
  - {_target_: torch.nn.Flatten}
  - {_target_: torch.nn.Linear, _args_: [3872, 128]}
  - {_target_: torch.nn.ReLU}
  - {_target_: torch.nn.Dropout, p: 0.5}
  - {_target_: torch.nn.Linear, _args_: [128, 10]}
