# CANDLE P1B2 predicts the type of a cancer from its mutations.
# README.md says how to make the data.
model:
  inputs: 28204
  layers:
    - dense: {units: 1024, activation: sigmoid}
    - dense: {units: 512, activation: sigmoid}
    - dense: {units: 256, activation: sigmoid}
    - dense: {units: 10}
  loss: cross_entropy
data:
  train: {inputs: data/synthetic-p1b2-train.csv}
  test: {inputs: data/synthetic-p1b2-test.csv}
  label_column: cancer_type
  id_column: sample
  normalize: standard
training:
  epochs: 10
  batch_size: 60
  optimizer: {type: rmsprop, lr: 0.001, adjust_rate: true}
