"""The components of the prior, with one module for each axis.

A component is a function whose keyword-only parameters are the settings in its YAML file.
`component_names.py` lists them all; their order in a module means nothing.

The literal numbers inside components form one group. They are hand-set ranges and probabilities of
random parameters, on the scale of standardised inputs, and serve to give varied tables that can be
learned; none is derived or fitted. They are part of the prior's definition, so changing one needs a
new `PRIOR_VERSION`. Tiny terms such as 1e-12 only keep a division or a logarithm finite.
"""
