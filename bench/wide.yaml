# The job of the speed benchmarks. It has 14.5 million weights and the shape of a hybrid acoustic
# model.
name: wide
model:
  layers:
    - &hidden {dense: {units: 1808, activation: relu}}
    - *hidden
    - *hidden
    - *hidden
    - *hidden
    - dense: {units: 10}
data:
  train:
    inputs: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  normalize: global
training:
  steps: 30
  batch_size: 256
  threads: 1
  optimizer: {type: sgd, lr: 0.01, momentum: 0.9}
  schedule: {type: linear, warmup_steps: 5}
compression: {ratio: 1000}
cluster: {servers: 1, workers: 2}
