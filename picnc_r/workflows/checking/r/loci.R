# The search for large effects: the sum of single effects of Wang and others (2020), by generalised
# least squares under the other terms of the model.

# Large effects inflate the variances, so those are estimated again without them, twice at most.
single_effects <- function(trial, effects, study) {
  p <- frequencies(study)
  harm <- if (is.null(study$percentile) && !is.null(study$weights)) replace(study$weights, is.na(study$weights), 0)^2 else 1 + 0 * p
  prior <- (1 / length(p) + proportions(harm^2)) / 2 * (2 * pmin(p, 1 - p) * length(study$ids) > 6 - 1e-6)
  z <- indicators(trial$records$who)
  x <- of_subjects(study, study$dosages)[unique(trial$records$who), , drop = FALSE]
  y <- trial$records$y
  values <- numeric(nrow(x))
  fit <- fit_trial(trial, effects)
  for (round in 1:3) {
    precision <- crossprod(z, fit$p %*% z)
    found <- single_effects_at(x, drawn_in(drop(crossprod(z, fit$py)), precision) + drop(precision %*% values), precision, prior)
    if (round == 3 || !any(found$alpha > 0)) break
    values <- drop(x %*% rowSums(found$alpha * found$means))
    trial$records$y <- y - drop(z %*% values)
    if (stats::var(trial$records$y) < 1e-6 * stats::var(y)) break # a Mendelian trait
    before <- fit$theta
    fit <- fit_trial(trial, effects)
    if (sum(abs(fit$theta - before)) < 0.1 * sum(utils::head(before, -1))) break
  }
  found
}

# Huber (1964): six half steps bring each studentised residual beyond 3 towards that limit.
drawn_in <- function(py, precision) {
  own <- pmax(diag(precision), 1e-9 * max(precision))
  for (step in 1:6) py <- py - drop(precision %*% (sign(py) * pmax(abs(py) - 3 * sqrt(own), 0) / own)) / 2
  py
}

# Ten effects, each fitted to what the others leave. One with a log Bayes factor under 2 is absent.
single_effects_at <- function(x, py, precision, prior) {
  weighed <- precision %*% x
  squares <- colSums(x * weighed)
  prior[squares <= 1e-5 * max(squares)] <- 0
  errors <- ifelse(prior > 0, 1 / squares, 1)
  alpha <- means <- matrix(0, ncol(x), 10)
  for (pass in 1:100) {
    before <- alpha
    for (k in 1:10) {
      estimates <- errors * drop(crossprod(x, py - weighed %*% rowSums((alpha * means)[, -k])))
      logs <- function(size) log(prior) + stats::dnorm(estimates, 0, sqrt(errors + size), TRUE) - stats::dnorm(estimates, 0, sqrt(errors), TRUE)
      evidence <- function(log_size) with(list(own = logs(exp(log_size))), max(own) + log(sum(exp(own - max(own)))))
      best <- stats::optimize(evidence, 2 * log(abs(estimates[which.max(log(prior) + estimates^2 / errors / 2)])) + c(-5, 3), maximum = TRUE)
      size <- exp(best$maximum)
      alpha[, k] <- exp(logs(size) - best$objective) * (best$objective > 2)
      means[, k] <- estimates * size / (size + errors)
    }
    if (max(abs(alpha - before)) < 1e-4) break
  }
  list(alpha = alpha, means = means)
}

# The run says which markers it lists. Among thousands, it searches only the promising ones.
locus_rows <- function(found, study, stated) {
  named <- function(rows) do.call(paste, c(rows[names(study$markers)], sep = "\t"))
  near <- if (nrow(study$markers) > 4000) 0.05 else 5e-3
  each(split(stated, stated$locus), function(own) {
    at <- match(named(own), named(study$markers))
    k <- which.max(colSums(found$alpha[at, , drop = FALSE]))
    rows <- frame(locus = own$locus, study$markers[at, ], probability = 1 - apply(1 - found$alpha[at, , drop = FALSE], 1, prod), effect = found$means[at, k] * 2 / study$ploidy)
    allowing(rows, probability = near, effect = near * abs(rows$effect))
  })
}
