# 95% limits of variances and their ratios, from the mean squares that an estimate is made of.

# `slopes` gives dV times some columns, for each parameter, and `project` P times them. `score` is
# zero but for parameters that a bound holds, of which some are variances of `zero`. A small fit
# that `is_curved`, by factors or a singular G, takes the expected information. `size` counts
# picnc's parameters, and `further` those that the fit lacks.
mean_squares <- function(py, slopes, project, score, zero, is_curved, size = length(score), further = 0) {
  own <- if (is_curved && size * length(py)^3 <= 1.2e10) expected(slopes(project(diag(length(py))))) else average(py, slopes, project, score, zero)
  sizes <- sqrt(pmax(diag(own$information), 1e-300))
  apart <- eigen(own$information / tcrossprod(sizes), symmetric = TRUE)
  known <- apart$values > 1e-11 * max(apart$values)
  axes <- sweep(apart$vectors[, known, drop = FALSE], 2, sqrt(apart$values[known]), "/") / sizes
  list(axes = axes, bends = own$bends(axes), freed = drop(score %*% axes), is_few = size + further <= 16)
}

# The `information`, and for each parameter how it `bends` that along some axes.
average <- function(py, slopes, project, score, zero) {
  sloped <- do.call(cbind, slopes(cbind(py)))
  seen <- drop(py %*% sloped)
  projected <- project(sloped)
  zero <- zero & seen > 0 & score < 0
  steps <- ifelse(zero, (sqrt(abs(seen * (seen - 2 * score))) - seen) / colSums(sloped * projected), 0)
  sloped <- do.call(cbind, slopes(py + projected %*% steps))
  projected <- project(sloped)
  list(information = crossprod(sloped, projected) / 2, bends = function(axes) lapply(slopes(projected %*% axes), crossprod, projected %*% axes))
}

expected <- function(each) {
  flat <- vapply(each, c, c(each[[1]]))
  traces <- function(other) drop(c(t(other)) %*% flat)
  list(information = vapply(each, traces, numeric(length(each))) / 2, bends = function(axes) {
    along <- lapply(asplit(flat %*% axes, 2), matrix, nrow(each[[1]]))
    found <- array(0, c(length(each), length(along), length(along)))
    for (a in seq_along(along)) for (b in seq_len(a)) found[, a, b] <- found[, b, a] <- traces(along[[a]] %*% along[[b]])
    asplit(found, 1)
  })
}

# `units` are the variances at which each effect would explain all.
is_singular <- function(g, units) length(g) > 1 && min(eigen(g / sqrt(units %o% units), TRUE, TRUE)$values) < 1e-6

# Where G is singular, its `entries` have a `score`, which bends the likelihood of its factor.
boundary_bend <- function(entries, score, theta, unit) {
  slopes <- function(f) function(theta) unlist(derivatives(f, theta, unit))
  -slopes(slopes(function(theta) sum(score * entries(theta))))(theta)
}

# The same fit with each free G by its entries, whose factor would hide some of them if it is singular.
# Its `bend` is that of those factors.
by_entries <- function(fit) {
  model <- fit$model
  free <- which(vapply(fit$terms, function(term) term$form == "unstructured", TRUE))
  if (!length(free)) return(c(fit, bend = 0))
  entries <- function(theta) {
    for (term in fit$terms[free]) theta[term$places] <- with(list(g = term$parameters$g(theta[term$places])), g[lower.tri(g, diag = TRUE)])
    theta
  }
  for (k in free) model$terms[[k]]$form <- "entries"
  found <- at_parameters(dense_model(model$y, model$x, model$terms, model$known, model$reml), entries(fit$theta))
  c(found, list(bend = boundary_bend(entries, found$score, fit$theta, model$unit)))
}

# `lacking` has matrices that V might also hold, each with a variance that is now zero.
dense_squares <- function(fit, lacking = list()) {
  if (!length(fit$theta)) return(NULL)
  model <- fit$model
  is_free <- model$owner %in% which(vapply(fit$terms, function(term) term$form == "entries", TRUE))
  score <- if (model$reml) fit$score else evaluated(replace(model, "reml", TRUE), fit$theta)$score
  turns <- total(fit$terms, function(term) if (term$form == "factors") choose(term$factors, 2) else 0)
  score <- c(score * (fit$at_bound | is_free), vapply(lacking, function(dv) sum(dv * (tcrossprod(fit$py) - fit$p)) / 2, 0))
  zero <- c(fit$at_bound & model$kind == "variance" & model$lower == 0, rep(TRUE, length(lacking)))
  is_curved <- any(vapply(fit$terms, function(term) {
    term$form == "factors" || (term$form == "entries" && is_singular(term$g, diag(term$parameters$g(term$parameters$unit))))
  }, TRUE))
  # Records without error press the residual against its floor, and bound nothing.
  is_exact <- any((fit$score * fit$theta)[fit$at_bound & model$lower > 0 & !model$owner %in% model$owner[model$kind == "correlation"]] < -0.4)
  if (is_exact) return(list(axes = matrix(0, length(score), 0), freed = numeric()))
  mean_squares(fit$py, function(columns) c(slopes_times(fit, columns), lapply(lacking, `%*%`, columns)),
               function(columns) fit$p %*% columns, score, zero, is_curved, length(fit$theta) + turns, length(lacking))
}

# A function of the parameters, and then its gradient.
with_gradient <- function(fit, f) c(f(fit$theta), unlist(derivatives(f, fit$theta, 1e-5 * fit$model$unit)))

# The limits of such a sum. Among many parameters, only the axes of the sums in `span` are searched.
# A sum with a longer gradient also reaches the limits of the `wider` squares.
sum_limits <- function(squares, sum, span = cbind(sum)) {
  if (!ncol(squares$axes)) return(c(NA, NA))
  own <- seq_len(1 + nrow(squares$axes))
  if (length(sum) > length(own)) return(range(sum_limits(squares, sum[own], span[own, , drop = FALSE]), sum_limits(squares$wider, sum, span)))
  error <- drop(sum[-1] %*% squares$axes)
  bend <- Reduce(`+`, Map(`*`, squares$axes %*% error, squares$bends))
  basis <- if (squares$is_few) diag(length(error)) else qr.Q(qr(crossprod(squares$axes, span[-1, , drop = FALSE])))
  strata <- eigen(crossprod(basis, bend %*% basis), symmetric = TRUE)
  own <- drop(error %*% basis %*% strata$vectors)
  shifts <- own * drop(squares$freed %*% basis %*% strata$vectors)
  reach <- vapply(c(-1, 1), function(sign) {
    part <- sign * strata$values > 0 | (sign > 0 & strata$values == 0)
    variance <- sum(own[part]^2)
    if (variance < 1e-100 * sum(own^2) || variance == 0) return(c(0, 0))
    df <- min(max(8 * variance / (sum((own^2 * strata$values)[part]) / variance)^2, 1), 8e6)
    max(sqrt(variance * df / 2) + sign * sum(shifts[part]), 0) * (df / stats::qchisq(0.5 + sign * c(0.475, -0.475), df) - 1)
  }, c(0, 0))
  sum[1] + sum(shifts) + c(-1, 1) * sqrt(rowSums(reach^2))
}

variance_limits <- function(squares, sum, bounds = c(if (sum[1] < 0) -Inf else 0, Inf)) {
  pmin(pmax(range(sum_limits(squares, sum), sum[1]), bounds[1]), bounds[2])
}

correlation_limits <- function(squares, sum) tanh(atanh(sum[1]) + (variance_limits(squares, sum, c(-Inf, Inf)) - sum[1]) / (1 - sum[1]^2))

# Fieller's (1954): the ratios at which top - ratio x bottom is just told from zero.
ratio_limits <- function(squares, top, bottom, lowest) {
  if (!length(squares$axes) || !bottom[1] > 0) return(c(NA, NA))
  vapply(1:2, function(side) {
    ends <- c(top[1] / bottom[1], c(lowest, 1)[side])
    for (turn in 1:16) {
      is_allowed <- c(-1, 1)[side] * sum_limits(squares, top - mean(ends) * bottom, cbind(top, bottom))[side] > 0
      ends[2 - is_allowed] <- mean(ends)
    }
    ends[2]
  }, 0)
}

# `ends` has a column for each row, whose estimate may be off by `near`. Where factors may vanish,
# their directions are hardly defined.
with_ends <- function(rows, ends, near, has_factors = FALSE) {
  near <- (if (has_factors) 0.02 else 0.01) * abs(ends) + rep((if (has_factors) 4 else 2) * near, each = 2)
  allowing(frame(rows, lower = ends[1, ], upper = ends[2, ]), lower = near[1, ], upper = near[2, ])
}

# The parameters of a small field, and of its nugget, have the limits of their profile likelihood.
# `rows` are the fit's parameters `places`.
with_profiles <- function(rows, fit, places) {
  own <- which(vapply(fit$terms, function(term) isTRUE(term$floored), TRUE)[fit$model$owner[places]])
  if (!length(own) || !has_small_field(fit) || all(is.na(rows$upper))) return(rows)
  seen <- list2env(list(allowed = list(fit$theta)))
  rivals <- rival_peaks(fit)
  ends <- expand.grid(end = c("lower", "upper"), j = own, stringsAsFactors = FALSE)
  walks <- Map(function(j, end) profile_limit(fit, rivals, seen, places[j], end), ends$j, ends$end)
  for (k in seq_along(walks)) rows[ends$j[k], paste0(c("", "within."), ends$end[k])] <- walks[[k]]()
  rows
}

rival_peaks <- function(fit) {
  is_rho <- fit$model$kind == "correlation"
  is_field <- fit$model$owner %in% fit$model$owner[is_rho]
  found <- list(fit$theta)
  for (rho in asplit(expand.grid(rep(list(c(-0.8, 0.4, 0.99)), 2)), 1)) {
    start <- fit$model$unit * if (min(rho) > 0.9) ifelse(is_field, 5, 1) else 0.3
    peak <- fit_dense(fit$model, list(replace(start, is_rho, rep_len(rho, sum(is_rho)))), 1e-7)
    is_new <- all(vapply(found, function(theta) any(abs(peak$theta - theta) > fit$model$unit / 10), TRUE))
    if (is_new && fit$loglik - peak$loglik < 2) found <- c(found, list(peak$theta))
  }
  found[-1]
}

# A function that gives the limit and its tolerance, once all walks have `seen` what is allowed. A run
# may have found any of the `rivals`, or none. A variance that may be ten times the trait's has no upper limit.
profile_limit <- function(fit, rivals, seen, k, end) {
  model <- fit$model
  is_rho <- model$kind[k] == "correlation"
  side <- if (end == "upper") 1 else -1
  size <- 0.03 * model$unit[k]
  place <- function(value) side * if (is_rho) atanh(value) else asinh(value / size)
  value <- function(x) side * if (is_rho) tanh(x) else size * sinh(x)
  last <- place(min(model[[end]][k], 10 * max(fit$theta[k], model$unit[k])))
  # The places just inside and outside the limit of the peak at `start`.
  edge <- function(start) {
    excess <- function(x) {
      model$lower[k] <- model$upper[k] <- start[k] <- value(x)
      held <- fit_dense(model, list(start), 1e-6)
      found <- sqrt(2 * max(fit$loglik - held$loglik, 0)) - stats::qnorm(0.975)
      if (found < 0) seen$allowed <- c(seen$allowed, list(start <<- held$theta))
      found
    }
    x <- place(start[k])
    if (excess(x) > 0) return(NULL)
    while (x < last && excess(min(x + 0.5, last)) < 0) x <- min(x + 0.5, last)
    if (x >= last) return(c(last - 0.01, last + 0.01))
    x <- stats::uniroot(excess, c(x, min(x + 0.5, last)), tol = 4e-3, extendInt = "upX")$root
    x + c(-1, 1) * max(0.03, 1e-3 / abs(excess(x - 0.1)))
  }
  own <- edge(fit$theta)
  ends <- c(own[1], max(own, unlist(lapply(rivals, edge))))
  function() {
    farthest <- seen$allowed[[which.max(side * vapply(seen$allowed, `[`, 0, k))]]
    if (place(farthest[k]) > ends[2]) ends[2] <- max(ends[2], edge(farthest))
    if (ends[2] > last && !is_rho && side > 0) return(c(Inf, if (ends[1] < last - 0.01) Inf else 0))
    c(mean(value(ends)), abs(diff(value(ends))) / 2)
  }
}

# In the order of `components`. `widened` turns a sum into one of the parameters of `squares`.
parameter_limits <- function(fit, squares, widened = identity) {
  vapply(which(fit$model$kind != "loading"), function(k) {
    sum <- widened(c(fit$theta[k], seq_along(fit$theta) == k))
    if (fit$model$kind[k] == "correlation") return(correlation_limits(squares, sum))
    variance_limits(squares, replace(sum, 1, sum[1] * !fit$at_bound[k]))
  }, c(0, 0))
}
