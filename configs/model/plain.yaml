# The ridge network without its ridge layers: hand-set boosting and nearest neighbours, which
# pretraining tunes. It predicts before any training. For a Transformer, see transformer.yaml.
name: plain
width: 64
layers: [column, column, attention, column, attention, attention]
