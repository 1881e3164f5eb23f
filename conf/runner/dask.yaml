# Build, check and time on the workers of a Dask cluster. See docs/clusters.md.
defaults: [local, _self_]
name: dask
