# Small tables from a chain x -> x -> ... -> y of linear steps with Gaussian noise.
defaults:
  - graph: chain
  - root: normal
  - function: linear
  - combiner: joint
  - noise: gaussian
  - link: parents
  - target: [binary, multiclass, regression]
  - shift: none
  - columns: []
  - defect: []
  - _self_

name: linear_chain
features: [2, 8]
context_rows: [32, 128]
query_rows: [64, 64]
small_share: 0.0
classes: [3, 5]
nodes: null
hidden: [0.0, 0.0]
relevant: [1.0, 1.0]
linear_edges: 0.0
node_noise: [0.3, 1.0]
noise_scale: [0.1, 0.7]
label_flips: [0.0, 0.0]
label_flips_chance: 1.0
missing: [0.0, 0.0]
missing_chance: 1.0
informative_missing: 0.0
