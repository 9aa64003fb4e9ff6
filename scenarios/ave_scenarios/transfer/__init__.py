"""`ave transfer`: the transfer learning of Beyond Grids."""
