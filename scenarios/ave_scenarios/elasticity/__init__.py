"""`ave elasticity`: the experiments of Beyond Grids."""
