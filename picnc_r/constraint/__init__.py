"""Training sites, left-out forests, saved models and scoring."""
