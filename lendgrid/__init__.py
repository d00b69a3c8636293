"""A peer-to-peer federation of desktop grids."""
