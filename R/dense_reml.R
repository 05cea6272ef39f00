# REML for any of picnc's mixed models, written out densely and maximised by nlminb. It shares no
# code with the Python solvers, so it checks their likelihood and their optimum.
picnc_reml <- function(y, x, terms, env = rep(1L, length(y)),
                       residual = c("one", "by env", "known"), scale = rep(1, length(y)),
                       start = NULL) {
  residual <- match.arg(residual)
  x <- as.matrix(x)
  env <- as.integer(factor(env))
  squares <- stats::lm.fit(x, y)$residuals^2
  parts <- lapply(terms, term_part, env = env, unit = mean(squares))
  parts <- c(parts, list(residual = residual_part(residual, scale, env, squares / stats::median(scale))))
  gathered <- function(name) unlist(lapply(parts, `[[`, name))
  owner <- factor(rep(seq_along(parts), lengths(lapply(parts, `[[`, "start"))), seq_along(parts))
  last <- NULL
  at <- function(theta) {
    if (!identical(theta, last$theta)) last <<- dense_state(y, x, parts, theta, owner)
    last
  }
  if (is.null(start)) start <- gathered("start")
  found <- list(par = start)
  if (length(start)) {
    held <- c(vapply(terms, function(term) isTRUE(term$held), TRUE), FALSE)[owner]
    bound <- function(name) ifelse(held, start, gathered(name))
    found <- stats::nlminb(
      unname(start), function(theta) -at(theta)$loglik, function(theta) -at(theta)$score(),
      scale = 1 / gathered("unit"), lower = bound("lower"), upper = bound("upper"),
      control = list(iter.max = 1000, eval.max = 2000)
    )
  }
  best <- at(found$par)
  list(
    parameters = stats::setNames(found$par, names(gathered("start"))), loglik = best$loglik,
    effects = best$effects, py = best$py, fit = structure(found, class = "picnc_nlminb_fit")
  )
}

dense_state <- function(y, x, parts, theta, owner) {
  own <- split(theta, owner)
  state <- dense_projection(y, x, Reduce(`+`, Map(function(part, at) part$v(at), parts, own)))
  score <- function() {
    against_v <- (tcrossprod(state$py) - state$p) / 2
    unlist(Map(function(part, at) part$score(at, against_v), parts, own))
  }
  c(state, list(theta = theta, score = score))
}

# P, the fixed effects and the REML likelihood for the covariance `v`.
dense_projection <- function(y, x, v) {
  root <- chol(v)
  inverse <- chol2inv(root)
  vx <- inverse %*% x
  fixed_root <- chol(crossprod(x, vx))
  to_effects <- tcrossprod(chol2inv(fixed_root), vx)
  p <- inverse - vx %*% to_effects
  py <- drop(p %*% y)
  list(
    p = p, py = py, effects = drop(to_effects %*% y),
    loglik = -sum(log(diag(root))) - sum(log(diag(fixed_root))) - sum(y * py) / 2
  )
}

# A part of V has its parameters' scales and bounds, `v` of them, and `score` of them and dl/dV.
variance_part <- function(unit, v, score, floor = 0) {
  list(unit = unit, start = unit / 3, lower = floor * unit, upper = Inf * unit, v = v, score = score)
}

residual_part <- function(residual, scale, env, squares) {
  if (residual == "known") {
    return(variance_part(numeric(), function(own) diag(scale), function(...) NULL))
  }
  group <- if (residual == "one") rep(1L, length(env)) else env
  unit <- c(rowsum(squares, group)) / tabulate(group)
  variance_part(
    ifelse(unit > 1e-20 * mean(squares), unit, mean(squares)), function(own) diag(own[group] * scale),
    function(own, against_v) drop(rowsum(diag(against_v) * scale, group)), floor = 1e-6
  )
}

# The records' covariance is (x G x') times the kernel, entry by entry.
term_part <- function(term, env, unit) {
  x <- if (is.null(term[["x"]])) outer(env, seq_len(max(env)), `==`) else as.matrix(term[["x"]])
  across <- if (is.null(term$across)) "same" else term$across
  form <- form_part(across, unit * colSums(x^2) / colSums(x^4), term$factors)
  levels <- term$levels
  lags <- lapply(term$places, function(at) abs(outer(at, at, `-`)))
  kernel <- if (length(lags)) 1 else if (is.null(term$kernel)) outer(levels, levels, `==`) else
    term$kernel[levels, levels]
  of_form <- seq_along(form$start)
  each_axis <- function(own) Map(`^`, own[-of_form], lags)
  among <- function(own) x %*% tcrossprod(form$v(own[of_form]), x)
  limits <- rep(0.999, length(lags))
  if (length(lags)) {
    form$lower <- pmax(form$lower, 1e-6 * unit)
    names(form$start) <- rep("variance", length(of_form))
  }
  list(
    unit = c(form$unit, 0 * limits + 1), lower = c(form$lower, -limits),
    upper = c(form$upper, limits), start = c(form$start, stats::setNames(limits / 2, names(lags))),
    v = function(own) among(own) * Reduce(`*`, each_axis(own), kernel),
    score = function(own, against_v) {
      axes <- each_axis(own)
      against_g <- crossprod(x, Reduce(`*`, axes, kernel * against_v) %*% x)
      of_rho <- vapply(seq_along(lags), function(k) {
        slope <- lags[[k]] * own[-of_form][k]^pmax(lags[[k]] - 1, 0)
        sum(Reduce(`*`, axes[-k], slope * against_v * among(own)))
      }, 0)
      c(form$score(own[of_form], against_g), of_rho)
    }
  )
}

# The same for G, among a level's effects that have these `units` of variance.
form_part <- function(across, units, factors) {
  size <- length(units)
  loadings <- function(start) {
    free <- !is.na(start)
    root <- function(own) replace(matrix(0, size, ncol(start)), free, own)
    unit <- sqrt(units)[row(start)[free]]
    list(
      unit = unit, start = unit * start[free] / 2, lower = -Inf * unit, upper = Inf * unit,
      v = function(own) tcrossprod(root(own)), score = function(own, s) (2 * s %*% root(own))[free]
    )
  }
  others <- 1 - diag(size)
  correlations <- function(own) diag(size) + own[size + 1] * others
  switch(across,
    same = variance_part(mean(units), function(own) matrix(own, size, size), function(own, s) sum(s)),
    independent = variance_part(
      mean(units), function(own) diag(own, size), function(own, s) sum(diag(s))
    ),
    diagonal = variance_part(units, function(own) diag(own, size), function(own, s) diag(s)),
    symmetric = variance_part(
      rep(mean(units), 2), function(own) (own[1] - own[2]) / size + diag(own[2], size),
      function(own, s) c(sum(s) / size, sum(diag(s)) - sum(s) / size)
    ),
    factors = loadings(cos(outer(seq_len(size), seq_len(factors) - 1))),
    unstructured = loadings(replace(diag(size), upper.tri(others), NA)),
    correlated = list(
      unit = c(sqrt(units), 1), start = c(sqrt(units) / 2, 0.2),
      lower = c(0 * units, -1 / (size - 1)), upper = c(Inf * units, 1),
      v = function(own) tcrossprod(own[-size - 1]) * correlations(own),
      score = function(own, s) {
        deviations <- own[-size - 1]
        c(2 * (s * correlations(own)) %*% deviations, deviations %*% (s * others) %*% deviations)
      }
    )
  )
}
