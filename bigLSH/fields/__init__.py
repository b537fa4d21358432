"""Fields as Arrow arrays, wherever they come from: their types, and conditions on them."""
