# A job for a transformer on slow links with long round trips. For example:
#
#   weir run examples/pytorch/long_link.yaml -- python examples/pytorch/char_transformer.py TEXT
name: long-link
consistency: {staleness: auto}
compression: {ratio: 1000, turns: true}
cluster: {servers: 1, workers: 2}
