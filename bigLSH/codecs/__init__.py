"""Record layouts, one a file: each has its name, sizes, encoder and scanner."""
