"""`%load_ext shapegrad`: checks each cell before it runs."""
