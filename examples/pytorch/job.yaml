# A job for any of the scripts in this folder. The script supplies the model, the data and the
# optimizer, so the job has no keys for them. For example:
#
#   weir run examples/pytorch/job.yaml -- python examples/pytorch/fashion_cnn.py
name: pytorch
consistency: {mode: sync}
cluster: {servers: 1, workers: 2}
