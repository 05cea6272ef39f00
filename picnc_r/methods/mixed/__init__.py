"""Linear mixed models: kinships and kernels, covariances, and REML."""
