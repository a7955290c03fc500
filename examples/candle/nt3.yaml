# CANDLE NT3 classifies tissue as tumour or normal from its gene expression.
# README.md says how to make the data.
model:
  inputs: 60483
  layers:
    - conv1d: {filters: 128, kernel: 20, activation: relu}
    - conv1d: {filters: 128, kernel: 10, activation: relu}
    - max_pool1d: {size: 10}
    - dense: {units: 200, activation: relu}
    - dropout: 0.1
    - dense: {units: 20, activation: relu}
    - dropout: 0.1
    - dense: {units: 2}
  loss: cross_entropy
data:
  train: {inputs: data/synthetic-nt3-train.csv}
  test: {inputs: data/synthetic-nt3-test.csv}
  label_column: tissue
  id_column: sample
  normalize: maxabs
training:
  epochs: 10
  batch_size: 20
  optimizer: {type: sgd, lr: 0.001}
