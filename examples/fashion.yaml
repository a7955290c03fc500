# Four workers train a network of 669,706 weights on Fashion-MNIST, with a thousandth of the
# traffic that dense float32 would take. The data is in the Debian package dataset-fashion-mnist.
# docs/job.md explains every key.
name: fashion
seed: 0

model:
  layers:
    - dense: {units: 512, activation: relu}
    - dense: {units: 512, activation: relu}
    - dense: {units: 10}
  loss: cross_entropy

data:
  train:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test:
    inputs: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  normalize: global

training:
  epochs: 6
  batch_size: 64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  schedule: {type: linear, warmup_steps: 50}

consistency: {mode: sync}
compression: {type: threshold, ratio: 1000}
cluster: {servers: 2, workers: 4}
output: runs/fashion
