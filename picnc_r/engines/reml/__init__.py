"""Restricted maximum likelihood for any number of kernels, through qgg or our own solver."""
