# A job for train.py. With two shards, each row of its tables has a copy, so either shard may die.
name: recommender
cluster: {servers: 2, workers: 2}
compression: {type: none}  # the model has only a few hundred weights outside its tables
