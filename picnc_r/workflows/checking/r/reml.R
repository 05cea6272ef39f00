# Mixed models with the covariance V of all records written out, and maximised by nlminb().

# A random term adds (x G x') times K to V, entry by entry. `x` has a column for each effect of a
# level, and its `form` gives G. `kernel` is K among the records, or a function of correlations.
random_term <- function(name, kernel, form = "same", x = NULL, correlations = character(), ...) {
  if (is.null(x)) x <- matrix(1, NROW(if (is.function(kernel)) kernel(rep(0, length(correlations))) else kernel))
  list(name = name, kernel = kernel, form = form, x = x, correlations = correlations, ...)
}

same_level <- function(values) outer(values, values, "==") + 0

ar1_field <- function(name, places, ...) {
  lags <- lapply(Filter(function(at) length(unique(at)) > 1, places), function(at) abs(outer(at, at, "-")))
  kernel <- function(rho) Reduce(`*`, Map(function(r, lag) (r^(0:max(lag)))[lag + 1], rho, lags)) + 0 * lags[[1]]
  random_term(name, kernel, correlations = paste0("rho_", names(lags)), ...)
}

# G as a function of its parameters, their kinds, and the sizes at which each would explain all.
form_of <- function(term, units) {
  size <- length(units)
  variances <- function(unit, g) list(kind = rep("variance", length(unit)), unit = unit, g = g)
  loadings <- function(free) {
    list(kind = rep("loading", sum(free)), unit = sqrt(units)[row(free)[free]], first = (col(free) == 1)[free],
         diagonal = (col(free) == row(free))[free], g = function(own) tcrossprod(replace(0 * free, free, own)))
  }
  switch(term$form,
    same = variances(mean(units), function(own) matrix(own, size, size)),
    independent = variances(mean(units), function(own) diag(own, size)),
    grouped = variances(mean(units), function(own) own * same_level(term$groups)),
    diagonal = variances(units, function(own) diag(own, size)),
    # The eigenvalues of compound symmetry, so that its covariance may be negative.
    symmetric = variances(rep(mean(units), 2), function(own) diag(own[2], size) + (own[1] - own[2]) / size),
    factors = loadings(lower.tri(matrix(0, size, term$factors), diag = TRUE)),
    unstructured = loadings(lower.tri(diag(size), diag = TRUE)),
    entries = with(list(lower = lower.tri(diag(size), diag = TRUE)), list(
      kind = rep("entry", sum(lower)), unit = sqrt(units %o% units)[lower],
      g = function(own) with(list(half = replace(0 * lower, lower, own)), half + t(half) - diag(diag(half), size))
    )),
    correlated = list(
      kind = c(rep("deviation", size), "share"), unit = c(sqrt(units), 1),
      g = function(own) {
        correlation <- (own[size + 1] * size - 1) / (size - 1)
        tcrossprod(own[-(size + 1)]) * (diag(1 - correlation, size) + correlation)
      }
    )
  )
}

# `known` is a diagonal of V that needs no estimate. A model may be given a `penalty` to take off the
# likelihood, with the `bend` that this adds to the information.
dense_model <- function(y, x, terms, known = 0, reml = TRUE,
                        squares = stats::lm.fit(x, y)$residuals^2) {
  terms <- lapply(terms, function(term) {
    size <- if (is.function(term$kernel)) 1 else mean(diag(term$kernel))
    units <- pmax(colSums(term$x^2 * squares), 1e-3 * mean(squares) * colSums(term$x^2)) / colSums(term$x^4)
    term$parameters <- form_of(term, units / size)
    term
  })
  part <- function(term, name, other) c(term$parameters[[name]], rep(other, length(term$correlations)))
  kind <- unlist(lapply(terms, part, "kind", "correlation"))
  unit <- unlist(lapply(terms, part, "unit", 1))
  owner <- rep(seq_along(terms), lengths(lapply(terms, part, "unit", 1)))
  floored <- vapply(terms, function(term) isTRUE(term$floored), TRUE)[owner]
  lower <- c(variance = 0, deviation = 0, share = 0, loading = -Inf, entry = -Inf, correlation = -0.999)[kind]
  upper <- c(variance = Inf, deviation = Inf, share = 1, loading = Inf, entry = Inf, correlation = 0.999)[kind]
  lower <- ifelse(floored & kind == "variance", 1e-6 * unit, lower)
  list(y = y, x = x, terms = terms, known = known, reml = reml, squares = squares, kind = kind, unit = unit,
       owner = owner, lower = unname(lower), upper = unname(upper))
}

# Central differences are exact for G, which is at most quadratic in each parameter.
derivatives <- function(f, at, steps) {
  lapply(seq_along(at), function(j) {
    step <- replace(0 * at, j, steps[j])
    (f(at + step) - f(at - step)) / (2 * steps[j])
  })
}

# Everything at these parameters. The likelihood has its constant, as in lme4.
evaluated <- function(model, theta) {
  terms <- lapply(seq_along(model$terms), function(k) {
    term <- model$terms[[k]]
    term$places <- which(model$owner == k & model$kind != "correlation")
    term$own <- theta[term$places]
    term$rho <- theta[model$owner == k & model$kind == "correlation"]
    term$g <- term$parameters$g(term$own)
    term$dg <- derivatives(term$parameters$g, term$own, 1e-2 * term$parameters$unit)
    term$k <- if (is.function(term$kernel)) term$kernel(term$rho) else term$kernel
    term
  })
  n <- length(model$y)
  v <- diag(model$known, n)
  for (term in terms) v <- v + term$k * (term$x %*% tcrossprod(term$g, term$x))
  root <- tryCatch(chol(v), error = function(e) NULL)
  if (is.null(root)) return(list(theta = theta, objective = Inf))
  inverse <- chol2inv(root)
  vx <- inverse %*% model$x
  fixed_root <- chol(crossprod(model$x, vx))
  covariance <- chol2inv(fixed_root)
  weights <- tcrossprod(covariance, vx)
  effects <- drop(weights %*% model$y)
  left <- model$y - drop(model$x %*% effects)
  py <- drop(inverse %*% left)
  loglik <- -sum(log(diag(root))) - sum(left * py) / 2 - n * log(2 * pi) / 2
  if (model$reml) loglik <- loglik - sum(log(diag(fixed_root))) + ncol(vx) * log(2 * pi) / 2
  fit <- list(model = model, theta = theta, terms = terms, inverse = inverse, p = inverse - vx %*% weights, py = py,
              effects = effects, covariance = covariance, weights = weights, loglik = loglik)
  sloped <- do.call(cbind, as.list(slopes_times(fit, cbind(py))))
  against <- if (model$reml) fit$p else inverse
  traces <- unlist(lapply(terms, function(term) {
    summed <- crossprod(term$x, (term$k * against) %*% term$x)
    c(vapply(term$dg, function(dg) sum(dg * summed), 0), vapply(kernel_slopes(term), function(dv) sum(dv * against), 0))
  }))
  fit$score <- if (length(theta)) (drop(crossprod(sloped, py)) - traces) / 2
  fit$information <- if (length(theta)) crossprod(sloped, fit$p %*% sloped) / 2
  fit$objective <- -loglik
  if (is.null(model$penalty)) return(fit)
  replace(fit, c("objective", "information"), list(model$penalty(theta) - loglik, fit$information + model$bend(theta)))
}

kernel_slopes <- function(term) {
  if (!length(term$rho)) return(list())
  lapply(derivatives(term$kernel, term$rho, 0 * term$rho + 1e-5), `*`, term$x %*% tcrossprod(term$g, term$x))
}

# For each parameter, the derivative of V times these columns.
slopes_times <- function(fit, columns) {
  unlist(recursive = FALSE, lapply(fit$terms, function(term) {
    spread <- lapply(seq_len(ncol(term$x)), function(j) term$k %*% (term$x[, j] * columns))
    of_form <- lapply(term$dg, function(dg) {
      sloped <- term$x %*% dg
      Reduce(`+`, lapply(which(colSums(dg != 0) > 0), function(j) sloped[, j] * spread[[j]]), 0 * columns)
    })
    c(of_form, lapply(kernel_slopes(term), `%*%`, columns))
  }))
}

# Equal shares of the variance. Where the likelihood may have several peaks, further starts follow.
starting_points <- function(model) {
  has_peaks <- any(model$kind %in% c("loading", "correlation"))
  is_small <- length(model$y) < 200 && length(model$terms) > 1
  count <- if (has_peaks) 3 else 1 + is_small
  lapply(seq_len(if (thorough && count > 1) 15 else count), function(turn) {
    start <- model$unit / (length(model$terms) + 1)
    if (!has_peaks && turn == 2) start <- start * ifelse(model$owner == 1, length(model$terms), 1e-2)
    if (turn > 3) start <- start * exp(2 * sin(turn^2 * seq_along(start)^2) - 1)
    rho <- which(model$kind == "correlation")
    start[rho] <- if (turn <= 3) c(0.3, 0.85, -0.2)[turn] else c(0.95, -0.9, 0.5, -0.5)[(turn %/% 4^((seq_along(rho) - 1) %% 2)) %% 4 + 1]
    start[model$kind == "share"] <- 0.5
    start[model$kind == "deviation"] <- model$unit[model$kind == "deviation"] / 2
    for (k in unique(model$owner[model$kind == "loading"])) {
      form <- model$terms[[k]]$parameters
      is_level <- (form$diagonal & turn <= 3) | (form$first & turn %% 3 != 0 & turn < 9)
      start[model$owner == k & model$kind == "loading"] <- form$unit / 2 * ifelse(is_level, 1, 0.6 * sin(turn * (k + seq_along(is_level))^2))
    }
    start
  })
}

fit_dense <- function(model, starts = starting_points(model), tolerance = 1e-11) {
  if (!length(model$kind)) return(at_parameters(model, numeric()))
  last <- NULL
  at <- function(theta) {
    if (!identical(theta, last$theta)) last <<- evaluated(model, theta)
    last
  }
  pull <- function(theta) if (is.null(model$penalty)) 0 else unlist(derivatives(model$penalty, theta, 1e-5 * abs(theta) + 1e-12 * model$unit))
  curve <- function(theta) at(theta)$information
  climb <- function(start, hessian) {
    stats::nlminb(start, function(theta) at(theta)$objective, function(theta) pull(theta) - at(theta)$score, hessian,
                  scale = 1 / model$unit, lower = model$lower, upper = model$upper,
                  control = list(iter.max = 400, eval.max = 800, rel.tol = tolerance))
  }
  peaks <- lapply(starts, climb, curve)
  best <- peaks[[which.min(vapply(peaks, `[[`, 0, "objective"))]]
  # The average information is a poor guide where loadings vanish.
  if (any(model$kind == "loading")) best <- climb(best$par, NULL)
  at_parameters(model, best$par)
}

# `spread` is the parameters' covariance, from the average information. One at its bound has none.
at_parameters <- function(model, theta, spread = NULL) {
  fit <- evaluated(model, theta)
  fit$at_bound <- pmin(theta - model$lower, model$upper - theta) < 1e-7 * model$unit
  fit$spread <- if (is.null(spread)) inverse_among(fit$information, !fit$at_bound, model$unit) else spread
  fit$aic <- 2 * (length(theta) + ncol(model$x) - fit$loglik)
  fit
}

inverse_among <- function(information, free, unit) {
  inverse <- matrix(0, length(free), length(free))
  if (!any(free)) return(inverse)
  scales <- tcrossprod(unit[free])
  inverse[free, free] <- MASS::ginv(information[free, free] * scales, 1e-11) * scales
  inverse
}

# A function of the parameters, and its standard error by the delta method.
with_error <- function(fit, f) {
  gradient <- unlist(derivatives(f, fit$theta, 1e-5 * fit$model$unit))
  c(f(fit$theta), if (length(gradient)) sqrt(max(sum(gradient * fit$spread %*% gradient), 0)) else NA)
}

# A row for each variance and correlation.
components <- function(fit) {
  each(seq_along(fit$terms), function(k) {
    term <- fit$terms[[k]]
    own <- which(fit$model$owner == k & fit$model$kind != "loading")
    names <- if (term$form == "diagonal") paste0(term$name, ":", colnames(term$x)) else term$name
    is_rho <- fit$model$kind[own] == "correlation"
    if (length(own)) variance_rows(
      c(names, term$correlations), ifelse(fit$at_bound[own] & !is_rho, 0, fit$theta[own]),
      ifelse(fit$at_bound[own], NA, sqrt(diag(fit$spread)[own])), fit$at_bound[own], fit$model$unit[own]
    )
  })
}

# Optimisers stop within a small share of a standard error.
variance_rows <- function(component, variance, se, at_boundary, unit) {
  near <- 1e-4 * abs(variance) + 2e-3 * pmin(se, unit, na.rm = TRUE)
  allowing(frame(component, variance, se, at_boundary), variance = near, se = 5e-3 * se)
}

# --- Estimates and their errors.

# `fixed` times the fixed effects, plus random effects that have the variance `prior` and the
# covariance `shared` with the records. A matrix as `prior` gives the whole covariance of errors.
predicted <- function(fit, fixed = NULL, shared = NULL, prior = 0) {
  if (is.null(shared)) shared <- matrix(0, nrow(fixed), length(fit$py))
  if (is.null(fixed)) fixed <- matrix(0, nrow(shared), length(fit$effects))
  product <- if (is.matrix(prior)) tcrossprod else function(a, b) rowSums(a * b)
  through <- tcrossprod(shared, fit$weights)
  errors <- prior - product(shared %*% fit$p, shared) + product(fixed %*% fit$covariance, fixed) -
    product(fixed, through) - product(through, fixed)
  list(value = drop(fixed %*% fit$effects + shared %*% fit$py), errors = errors)
}

# The variances of differences from the mean.
about_the_mean <- function(covariance) pmax(diag(covariance) - 2 * rowMeans(covariance) + mean(covariance), 0)

observed_spread <- function(fit) {
  free <- which(!fit$at_bound)
  score <- function(own) evaluated(fit$model, replace(fit$theta, free, own))$score
  room <- pmin(fit$theta - fit$model$lower, fit$model$upper - fit$theta, 1e-2 * fit$model$unit)
  information <- matrix(0, length(fit$theta), length(fit$theta))
  information[, free] <- -unlist(derivatives(score, fit$theta[free], 1e-2 * room[free]))
  inverse_among((information + t(information)) / 2, !fit$at_bound, fit$model$unit)
}

# Satterthwaite's degrees of freedom of each contrast of the fixed effects.
freedom <- function(fit, contrasts, spread) {
  if (!length(fit$theta)) return(rep(Inf, nrow(contrasts)))
  if (all(fit$at_bound) && any(fit$model$known > 0)) return(rep(max(-diff(dim(fit$model$x)), 1), nrow(contrasts)))
  on_records <- t(contrasts %*% fit$weights)
  gradients <- do.call(rbind, lapply(slopes_times(fit, on_records), function(sloped) colSums(sloped * on_records)))
  df <- 2 * rowSums(contrasts %*% fit$covariance * contrasts)^2 / pmax(colSums(gradients * spread %*% gradients), 0)
  ifelse(df > 1e9, Inf, pmax(df, isTRUE(fit$is_widened)))
}

# With common factors or a field, the parameters' errors add to those of the fixed effects (Kenward and Roger 1997).
widened <- function(fit, has_field = FALSE) {
  if (!has_field && !any(vapply(fit$terms, function(term) term$form == "factors", TRUE))) return(fit)
  slopes <- fit$weights %*% do.call(cbind, slopes_times(fit, cbind(fit$py)))
  replace(fit, c("covariance", "is_widened"), list(fit$covariance + 2 * slopes %*% tcrossprod(fit$spread, slopes), TRUE))
}

# Beside a small field, fixed effects have their errors from a fit whose nugget is kept off zero.
with_nugget <- function(fit) {
  model <- fit$model
  own <- which(vapply(fit$terms, function(term) isTRUE(term$floored) && !length(term$rho), TRUE)[model$owner])
  if (!has_small_field(fit) || !length(own) || 5 * length(own) > -diff(dim(model$x))) return(fit)
  model$penalty <- function(theta) -sum(log(theta[own]))
  model$bend <- function(theta) diag(replace(0 * theta, own, theta[own]^-2))
  replace(fit_dense(model, list(replace(fit$theta, own, pmax(fit$theta, model$unit / 10)[own]))), "effects", list(fit$effects))
}

has_small_field <- function(fit) length(gathered(fit$terms, "correlations")) && length(fit$py) <= 600

t_tests <- function(fit, contrasts, spread) {
  estimate <- drop(contrasts %*% fit$effects)
  se <- sqrt(rowSums(contrasts %*% fit$covariance * contrasts))
  df <- freedom(fit, contrasts, spread)
  near_tests(frame(estimate, se, df, t = estimate / se, p = 2 * stats::pt(-abs(estimate / se), df)))
}

# Among many effects, picnc tests only some, and gives the rest the residual's degrees of freedom.
with_t_tests <- function(rows, fit, tested, spread, contrasts = diag(nrow(rows))) {
  columns <- c("df", "t", "p", "within.df", "within.t", "within.p")
  rows[columns[4:6]] <- NA_real_
  if (any(tested)) rows[tested, columns] <- t_tests(fit, contrasts[tested, , drop = FALSE], spread)[columns]
  rows
}

near_tests <- function(rows) {
  rows <- allowing_share(rows, 2e-3, "se")
  rows <- allowing_share(rows, 1e-2, "df", "p")
  allowing(rows, estimate = 3e-3 * rows$se, t = 3e-3 * (1 + abs(rows$t)))
}

# Wald's F, with the denominator of Fai and Cornelius (1996), as in lmerTest. Where the residuals
# `covary`, it has the mean of Kenward and Roger (1997).
f_test <- function(fit, contrasts, spread, covary = FALSE) {
  apart <- crossprod(eigen(contrasts %*% tcrossprod(fit$covariance, contrasts), TRUE)$vectors, contrasts)
  tests <- t_tests(fit, apart, spread)
  den_df <- if (min(tests$df) > 2) 2 + 1 / mean(1 / (tests$df - 2)) else if (diff(range(tests$df)) < 1e-6) tests$df[1] else 2
  if (covary && nrow(apart) <= 100) {
    on_records <- t(apart %*% fit$weights / tests$se)
    slopes <- do.call(cbind, lapply(slopes_times(fit, on_records), function(sloped) c(crossprod(on_records, sloped))))
    den_df <- 2 * nrow(apart) / sum(spread * crossprod(slopes))
  }
  near_f(frame(df = nrow(apart), den_df, F = mean(tests$t^2), p = stats::pf(mean(tests$t^2), nrow(apart), den_df, lower.tail = FALSE)))
}

# Beyond a hundred contrasts, picnc takes the denominator from a sample of them.
near_f <- function(rows) {
  rows <- allowing_share(rows, ifelse(rows$df > 100, 0.1, 1e-2), "den_df", "p")
  allowing(rows, F = 3e-3 * (rows$F + 0.1))
}

# picnc takes the average information for a large model.
usual_spread <- function(fit) {
  is_small <- length(fit$py) * length(fit$theta) <= 5000 && sum(!fit$at_bound) %in% 1:40
  if (is_small && (length(fit$theta) > 1 || any(fit$model$known > 0))) observed_spread(fit) else fit$spread
}

covariance_rows <- function(covariance) {
  cells <- which(lower.tri(covariance, diag = TRUE), arr.ind = TRUE)
  allowing(frame(row = cells[, 1], column = cells[, 2], covariance = covariance[cells]),
           covariance = 3e-3 * sqrt(diag(covariance)[cells[, 1]] * diag(covariance)[cells[, 2]]))
}

full_rank <- function(x) {
  decomposed <- qr(x)
  x[, sort(decomposed$pivot[seq_len(decomposed$rank)]), drop = FALSE]
}

# Each table of several fits, on top of each other.
claims_of <- function(fits, keys, by, partial = character()) {
  names <- unique(unlist(lapply(fits, names)))
  lapply(stats::setNames(nm = names), function(name) {
    claim(each(fits, `[[`, name), c("trait", "group", keys[[name]]), by, name %in% partial)
  })
}

labelled <- function(tables, labels) lapply(Filter(NROW, tables), function(rows) replace(rows, names(labels), labels))
