"""Sets of distributions, and the worst case of a convex piecewise affine loss over each."""
