# Bagging or a random forest on markers and factors, as in Barreto and others (2024).
picnc_random_forest <- function(markers, y, factors = NULL, bagging = FALSE, trees = 500,
                                seed = NULL) {
  need_package("randomForest")
  x <- tree_predictors(markers, y, factors, most_levels = 53)
  known <- !is.na(y)
  if (!is.null(seed)) set.seed(seed)
  fit <- randomForest::randomForest(
    x = x[known, , drop = FALSE], y = y[known], ntree = trees,
    mtry = if (bagging) ncol(x) else max(ncol(x) %/% 3, 1)
  )
  list(predicted = stats::setNames(stats::predict(fit, x), names(y)), fit = fit)
}

picnc_boosting <- function(markers, y, factors = NULL, trees = 250, rate = 0.1, depth = 3,
                           seed = NULL) {
  need_package("gbm")
  x <- tree_predictors(markers, y, factors, most_levels = 1024)
  known <- !is.na(y)
  if (!is.null(seed)) set.seed(seed)
  fit <- gbm::gbm.fit(
    x = x[known, , drop = FALSE], y = y[known], distribution = "gaussian", n.trees = trees,
    shrinkage = rate, interaction.depth = depth, keep.data = FALSE, verbose = FALSE
  )
  list(predicted = stats::setNames(stats::predict(fit, x, n.trees = trees), names(y)), fit = fit)
}

# Markers that vary in training, then the factors; one with too many levels becomes indicators.
tree_predictors <- function(markers, y, factors, most_levels) {
  markers <- as.matrix(markers)
  if (nrow(markers) != length(y) || anyNA(markers)) {
    stop("`markers` needs a complete row for each value of `y`.", call. = FALSE)
  }
  columns <- lapply(seq_len(ncol(markers)), function(j) unname(markers[, j]))
  names(columns) <- colnames(markers, do.NULL = FALSE, prefix = "marker")
  for (name in names(factors)) {
    values <- as.factor(factors[[name]])
    indicator <- function(level) 1 * (values == level)
    added <- if (nlevels(values) > most_levels) lapply(levels(values), indicator) else list(values)
    columns <- c(columns, stats::setNames(added, rep(name, length(added))))
  }
  known <- which(!is.na(y))
  columns <- Filter(function(values) any(values[known] != values[known[1]]), columns)
  list2DF(stats::setNames(columns, make.unique(names(columns))))
}
