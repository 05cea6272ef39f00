"""Random forests and boosting, through R's packages or our own grower."""
