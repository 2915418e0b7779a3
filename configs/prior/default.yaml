# The broad prior, meant to resemble real tables. Each component's file holds its weight.
defaults:
  - graph: [chain, star, sparse_dag, independent, hubs, layered, modules]
  - root: [normal, uniform, clusters, factors, grid, bursts]
  - function: [linear, threshold, sinusoid, interaction, additive, mlp, oblivious_trees,
      decision_tree, rules, fourier, nearest_centre, quadratic, product, power_law, oscillator]
  - combiner: [joint, trend, contrast, summed, multiplied, maximum, gated]
  - noise: [gaussian, laplace, heteroskedastic, heavy_tailed, nearly_none]
  - link: [parents, observed, latent, cause, spatial, temporal]
  - target: [binary, imbalanced, multiclass, ordered, many_class, regression, skewed, counts,
      zero_inflated, clipped, rating]
  - shift: [none, translated, extrapolated]
  - columns: [irrelevant, collinear, nominal, high_cardinality, integer_coded, ordinal, indicator,
      count, mostly_zero, warped, rounded]
  - defect: [outliers, constant, duplicate_rows, near_copies]
  - _self_

name: default
features: [3, 90]
context_rows: [36, 1000]
query_rows: [80, 256]
small_share: 0.65
classes: [3, 10]
nodes: [1, 6]
hidden: [0.0, 0.4]
relevant: [0.15, 3.0]
linear_edges: 0.35
node_noise: [0.05, 0.8]
noise_scale: [0.02, 1.4]
label_flips: [0.0, 0.1]
label_flips_chance: 0.1
missing: [0.0, 0.2]
missing_chance: 0.2
informative_missing: 0.4
