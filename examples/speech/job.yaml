# A frame-level acoustic model, as in Strom (2015). It takes 11 frames of 40 log-mel bands and
# predicts which digit is being spoken. README.md says how to make the data.
name: speech
seed: 0

model:
  layers:
    - &hidden {dense: {units: 512, activation: relu}}
    - *hidden
    - *hidden
    - dense: {units: 10}

data:
  train: {inputs: data/train-inputs.npy, labels: data/train-labels.npy}
  test: {inputs: data/test-inputs.npy, labels: data/test-labels.npy}
  normalize: standard

training:
  epochs: 6
  batch_size: 64
  optimizer: {type: sgd, lr: 0.05, momentum: 0.9}
  schedule: {type: linear, warmup_steps: 50}

compression: {ratio: 1200}
cluster: {servers: 1, workers: 4}
output: runs/speech
