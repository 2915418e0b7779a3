"""The axes of the prior and the names of their components, in the order that decides the tasks.

A random number picks a component by its position here, and the components of `columns` and `defect`
are applied in this order. So reordering a list changes the tasks, and needs a new `PRIOR_VERSION`.
Adding a name changes only the priors that use it.

Each name is a function in `axes/` and a file of settings, `configs/prior/AXIS/NAME.yaml`. They are
listed as text so that a config can be checked without importing numpy.
"""

# fmt: off
COMPONENT_NAMES = {
    "graph": ["chain", "star", "sparse_dag", "independent", "hubs", "layered", "modules"],
    "root": ["normal", "uniform", "clusters", "factors", "grid", "bursts"],
    "function": ["linear", "threshold", "sinusoid", "interaction", "additive", "mlp",
                 "oblivious_trees", "decision_tree", "rules", "fourier", "nearest_centre",
                 "quadratic", "product", "power_law", "oscillator"],
    "combiner": ["joint", "trend", "contrast", "summed", "multiplied", "maximum", "gated"],
    "noise": ["gaussian", "laplace", "heteroskedastic", "heavy_tailed", "nearly_none"],
    "link": ["parents", "observed", "latent", "cause", "spatial", "temporal", "gaussian_linear"],
    "target": ["binary", "imbalanced", "multiclass", "ordered", "many_class", "regression",
               "skewed", "counts", "zero_inflated", "clipped", "rating"],
    "shift": ["none", "translated", "extrapolated"],
    "columns": ["irrelevant", "collinear", "nominal", "high_cardinality", "integer_coded",
                "ordinal", "indicator", "count", "mostly_zero", "warped", "rounded"],
    "defect": ["outliers", "constant", "duplicate_rows", "near_copies"],
}
# fmt: on

# A task may have any number of these axes' components: a weight is the probability of having one.
FREELY_COMBINED = ("columns", "defect")
