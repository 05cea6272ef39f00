# Restricted maximum likelihood through qgg, with variances that are right at their bounds.
picnc_greml <- function(y, kernels, x = NULL, start = NULL, uncorrected = TRUE) {
  need_package("qgg")
  data <- reml_data(y, kernels, x)
  plain <- if (uncorrected) try_greml(data$y, data$x, data$kernels, NULL)

  # qgg's tolerance is absolute, so it works on a trait of variance 100 and kernels of size one.
  unit <- stats::var(stats::lm.fit(data$x, data$y)$residuals) / 100
  sizes <- c(vapply(data$kernels, function(k) mean(diag(k)) - mean(k), 0), 1)
  scaled <- list(
    y = data$y / sqrt(unit), x = data$x, kernels = Map(`/`, data$kernels, sizes[-length(sizes)])
  )
  collapsed <- is.null(plain) || sum(plain$theta * sizes) < 10 * unit
  if (is.null(start) && !collapsed) start <- plain$theta
  theta <- if (is.null(start)) rep(100 / length(sizes), length(sizes)) else start * sizes / unit
  found <- bounded_greml(scaled, unname(theta))

  back <- unit / sizes
  labels <- c(names(data$kernels), "residual")
  variances <- stats::setNames(found$theta * back, labels)
  at_boundary <- stats::setNames(found$theta <= lower_bounds(found$theta) + 1e-12, labels)
  covariance <- matrix(NA_real_, length(labels), length(labels), dimnames = list(labels, labels))
  free <- !at_boundary
  inverse <- solve(found$information[free, free], tol = 0)
  covariance[free, free] <- inverse * outer(back, back)[free, free]
  py <- stats::setNames(found$py / sqrt(unit), names(data$y))
  effects <- stats::setNames(found$effects * sqrt(unit), colnames(data$x))
  list(
    variances = variances, covariance = covariance, at_boundary = at_boundary,
    loglik = found$loglik - (nrow(data$x) - ncol(data$x)) * log(unit) / 2,
    effects = effects, py = py, predicted = reml_predictions(data, variances, effects, py),
    own_steps = found$own_steps,
    uncorrected = if (!is.null(plain)) {
      list(variances = stats::setNames(plain$theta, labels), llik = plain$llik)
    },
    fit = structure(if (is.null(found$fit)) list() else found$fit, class = "picnc_qgg_fit")
  )
}

# qgg matches rows by position and fails cryptically on faulty data, so align and check first.
reml_data <- function(y, kernels, x) {
  if (is.matrix(kernels)) kernels <- list(additive = kernels)
  if (is.null(names(kernels))) names(kernels) <- paste0("kernel", seq_along(kernels))
  y <- stats::setNames(as.numeric(y), names(y))
  x <- if (is.null(x)) matrix(1, length(y), dimnames = list(NULL, "mean")) else as.matrix(x)
  x <- x[matching_rows(x, y, "`x`"), , drop = FALSE]
  kernels <- Map(function(k, name) {
    rows <- matching_rows(k, y, paste0("The kernel `", name, "`"))
    if (identical(rows, seq_len(nrow(k)))) k else k[rows, rows]
  }, kernels, names(kernels))
  if (anyNA(x) || anyNA(kernels, recursive = TRUE)) {
    stop("`x` and the kernels cannot hold missing values.", call. = FALSE)
  }
  known <- !is.na(y)
  data <- list(
    y = y[known], x = x[known, , drop = FALSE], all = list(x = x, kernels = kernels, y = y),
    kernels = if (all(known)) kernels else lapply(kernels, function(k) k[known, known])
  )
  design <- qr(data$x)
  if (design$rank < ncol(x)) stop("Some columns of `x` are aliased. Drop them.", call. = FALSE)
  residuals <- qr.resid(design, data$y)
  if (sum(residuals^2) <= 1e-20 * sum(data$y^2)) {
    stop("`y` does not vary beyond `x`.", call. = FALSE)
  }
  probe <- qr.resid(design, sin(seq_along(residuals)^2))
  images <- cbind(vapply(data$kernels, function(k) drop(k %*% probe), probe), probe)
  if (qr(qr.resid(design, images), tol = 1e-6)$rank < ncol(images)) {
    stop("A kernel duplicates others, or the residual. Drop it.", call. = FALSE)
  }
  data
}

matching_rows <- function(matrix, y, what) {
  if (is.null(names(y)) || is.null(rownames(matrix)) || identical(rownames(matrix), names(y))) {
    if (nrow(matrix) == length(y)) return(seq_along(y))
    stop(what, " needs one row for each value of `y`, or names to match by.", call. = FALSE)
  }
  rows <- match(names(y), rownames(matrix))
  if (anyNA(rows)) {
    stop(what, " has no row for ", toString(utils::head(names(y)[is.na(rows)])), call. = FALSE)
  }
  rows
}

reml_predictions <- function(data, variances, effects, py) {
  weights <- replace(numeric(length(data$all$y)), !is.na(data$all$y), py)
  of_kernels <- utils::head(variances, -1)
  genetic <- Map(function(k, v) v * drop(k %*% weights), data$all$kernels, of_kernels)
  stats::setNames(drop(data$all$x %*% effects) + Reduce(`+`, genetic), names(data$all$y))
}
