"""Arrays only: kernels, covariates, the solvers and the methods."""
