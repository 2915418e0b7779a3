# y = w.x + noise, with x ~ N(0, I) and w ~ N(0, I / features): the Bayes predictor is exact.
defaults:
  - graph: independent
  - root: normal
  - function: linear
  - combiner: joint
  - noise: gaussian
  - link: gaussian_linear
  - target: regression
  - shift: none
  - columns: []
  - defect: []
  - _self_

name: gaussian_linear
features: [5, 5]
context_rows: [4, 128]
query_rows: [32, 32]
small_share: 0.0
classes: [3, 5]
nodes: null
hidden: [0.0, 0.0]
relevant: [1.0, 1.0]
linear_edges: 0.0
node_noise: [0.3, 1.0]
noise_scale: [0.5, 0.5]
label_flips: [0.0, 0.0]
label_flips_chance: 1.0
missing: [0.0, 0.0]
missing_chance: 1.0
informative_missing: 0.0
