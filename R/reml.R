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
  covariance[free, free] <- solve(found$information[free, free]) * outer(back, back)[free, free]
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
  images <- cbind(vapply(data$kernels, function(k) drop(k %*% residuals), residuals), residuals)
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

# NULL where qgg fails or does not converge.
try_greml <- function(y, x, kernels, theta) {
  tryCatch(
    qgg::greml(y = y, X = x, GRM = kernels, theta = theta),
    error = function(e) NULL, warning = function(w) NULL
  )
}

lower_bounds <- function(theta) c(rep(0, length(theta) - 1), 1e-4)

# qgg clamps a negative variance without freeing the others from it. So drop each clamped kernel
# and refit, then check the gradient, and finish by bounded steps if that was not the optimum.
bounded_greml <- function(data, theta) {
  count <- length(data$kernels)
  kept <- which(theta[seq_len(count)] > 1e-6)
  fit <- NULL
  while (length(kept)) {
    free <- c(kept, count + 1)
    fit <- try_greml(data$y, data$x, data$kernels[kept], pmax(theta[free], 1e-2))
    if (is.null(fit) || fit$theta[[length(free)]] < 1e-4) {
      fit <- NULL
      break
    }
    theta <- replace(numeric(count + 1), free, fit$theta)
    clamped <- theta[kept] <= 1e-9
    if (!any(clamped)) break
    kept <- kept[!clamped]
  }
  theta[seq_len(count)][theta[seq_len(count)] <= 1e-6] <- 0
  theta[count + 1] <- max(theta[count + 1], if (is.null(fit)) 1 else 0)
  c(finish_reml(data, theta), list(fit = fit))
}

finish_reml <- function(data, theta) {
  state <- reml_state(data, theta)
  for (steps in 0:200) {
    # V may be singular without a residual, so that bound is approached in stages.
    lower <- lower_bounds(theta)
    step <- bounded_step(state, pmax(lower, (lower > 0) * state$theta / 20))
    gain <- sum(step * state$score)
    if (gain < 1e-10) return(c(state, own_steps = steps))
    for (halving in 0:20) {
      trial <- reml_state(data, pmax(state$theta + step / 2^halving, lower_bounds(theta)))
      if (trial$loglik > state$loglik - 1e-7) break
    }
    # In a nearly singular V, rounding hides any further rise.
    if (gain < 1e-7 && trial$loglik <= state$loglik) return(c(state, own_steps = steps))
    state <- trial
  }
  stop("REML did not converge: the data cannot separate these variances.", call. = FALSE)
}

# The best Newton step that keeps the variances above `lower`, by an active-set search.
bounded_step <- function(state, lower) {
  room <- lower - state$theta
  held <- room >= 0
  step <- 0 * room
  for (attempt in seq_len(20 * length(room))) {
    target <- ifelse(held, room, 0)
    pull <- state$score - drop(state$information %*% target)
    if (!all(held)) target[!held] <- solve(state$information[!held, !held], pull[!held])
    beyond <- which(target < room)
    if (length(beyond)) {
      shares <- ((room - step) / (target - step))[beyond]
      step <- step + min(shares) * (target - step)
      held[beyond[which.min(shares)]] <- TRUE
      next
    }
    step <- target
    pull <- held * (state$score - drop(state$information %*% step))
    if (max(pull) <= 1e-12) break
    held[which.max(pull)] <- FALSE
  }
  step
}

# The likelihood, which qgg gets wrong, with its gradient and average information.
reml_state <- function(data, theta) {
  v <- diag(theta[length(theta)], length(data$y))
  for (k in which(utils::head(theta, -1) > 0)) v <- v + theta[k] * data$kernels[[k]]
  root <- chol(v)
  inverse <- chol2inv(root)
  vx <- inverse %*% data$x
  fixed_root <- chol(crossprod(data$x, vx))
  to_effects <- tcrossprod(chol2inv(fixed_root), vx)
  p <- inverse - vx %*% to_effects
  py <- drop(p %*% data$y)
  images <- cbind(vapply(data$kernels, function(k) drop(k %*% py), py), py)
  traces <- c(vapply(data$kernels, function(k) sum(k * p), 0), sum(diag(p)))
  list(
    theta = theta, py = py, effects = drop(to_effects %*% data$y),
    loglik = -sum(log(diag(root))) - sum(log(diag(fixed_root))) - sum(data$y * py) / 2,
    score = unname(colSums(images * py) - traces) / 2,
    information = unname(crossprod(images, p %*% images)) / 2
  )
}
