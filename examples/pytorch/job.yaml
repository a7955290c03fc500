# The script brings the model, the data and the optimizer:
#
#   weir run examples/pytorch/job.yaml -- python examples/pytorch/fashion_cnn.py
name: pytorch
consistency: {mode: sync}
compression: {ratio: 100}
cluster: {servers: 1, workers: 2}
