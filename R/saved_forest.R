# The trees of a probability forest that someone saved with saveRDS().
saved_forest <- function(file) {
  fit <- tryCatch(readRDS(file), error = function(e) stop("it is not an rds file", call. = FALSE))
  if (inherits(fit, "ranger.forest")) fit <- list(forest = fit)
  forest <- if (is.list(fit)) fit[["forest"]]
  if (!inherits(forest, "ranger.forest")) stop("it holds no ranger forest", call. = FALSE)
  if (forest$treetype != "Probability estimation" || length(forest$class.values) != 2) {
    stop("it is not a probability forest of two classes", call. = FALSE)
  }
  if (!all(forest$is.ordered)) stop("it partitions unordered factors", call. = FALSE)
  if (!is.null(forest$dependent.varID)) {
    stop("an old ranger grew it, which counted the response as a feature", call. = FALSE)
  }
  classes <- if (is.null(forest$levels)) sort(forest$class.values) else forest$levels
  list(
    trees = picnc_forest_arrays(fit), features = forest$independent.variable.names,
    classes = as.character(classes)
  )
}
