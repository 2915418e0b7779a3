# Tasks from a file: an HDF5 dump in nanoTabPFN's layout, or what `mtp sample` saved.
name: stored
source: stored
path: ???
