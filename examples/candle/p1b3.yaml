# CANDLE P1B3 predicts the growth of a tumour that is treated with a drug.
# README.md says how to make the data.
model:
  inputs: 29532
  layers:
    - dense: {units: 1000, activation: relu}
    - dropout: 0.1
    - dense: {units: 500, activation: relu}
    - dropout: 0.1
    - dense: {units: 100, activation: relu}
    - dropout: 0.1
    - dense: {units: 50, activation: relu}
    - dropout: 0.1
    - dense: {units: 1}
  loss: mse
data:
  train: {inputs: data/synthetic-p1b3-train.csv}
  test: {inputs: data/synthetic-p1b3-test.csv}
  label_column: growth
  id_column: sample
  normalize: standard
training:
  epochs: 10
  batch_size: 100
  optimizer: {type: sgd, lr: 0.001}
