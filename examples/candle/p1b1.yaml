# CANDLE P1B1 is an autoencoder of gene expression.
# README.md says how to make the data.
model:
  inputs: 60483
  layers:
    - dense: {units: 2000, activation: relu}
    - dense: {units: 600, activation: relu}
    - dense: {units: 2000, activation: relu}
    - dense: {units: 60483, activation: sigmoid}
  loss: mse
data:
  train: {inputs: data/synthetic-p1b1-train.csv, labels: inputs}
  test: {inputs: data/synthetic-p1b1-test.csv}
  id_column: sample
  normalize: minmax  # The targets must be in 0..1, the range of the final sigmoid.
training:
  epochs: 10
  batch_size: 100
  optimizer: {type: adam, adjust_rate: true}
