"""The files of an index. The only package that uses zarr and lmdb; it knows no geometry."""
