# REML for any of picnc's mixed models, written out densely and maximised by nlminb. It shares no
# code with the Python solvers, so it checks their likelihood and their optimum.
picnc_reml <- function(y, x, terms, env = rep(1L, length(y)),
                       residual = c("one", "by env", "known"), scale = rep(1, length(y)),
                       start = NULL) {
  residual <- match.arg(residual)
  x <- as.matrix(x)
  env <- as.integer(factor(env))
  unit <- stats::var(stats::lm.fit(x, y)$residuals)
  parts <- lapply(terms, term_part, env = env, unit = unit)
  parts <- c(parts, list(residual = residual_part(residual, scale, env, unit)))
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
    found <- stats::nlminb(
      unname(start), function(theta) -at(theta)$loglik, function(theta) -at(theta)$score(),
      scale = 1 / gathered("unit"), lower = gathered("lower"), upper = gathered("upper"),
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
variance_part <- function(count, unit, lower, v, score) {
  list(
    unit = rep(unit, count), start = rep(unit / 3, count), lower = rep(lower, count),
    upper = rep(Inf, count), v = v, score = score
  )
}

residual_part <- function(residual, scale, env, unit) {
  if (residual == "known") {
    return(variance_part(0, unit, 0, function(own) diag(scale), function(...) NULL))
  }
  group <- if (residual == "one") rep(1L, length(env)) else env
  variance_part(
    max(group), unit, 1e-6 * unit, function(own) diag(own[group] * scale),
    function(own, against_v) drop(rowsum(diag(against_v) * scale, group))
  )
}

term_part <- function(term, env, unit) {
  if (!is.null(term$places)) return(spatial_part(term$places, unit))
  levels <- term$levels
  kernel <- if (is.null(term$kernel)) outer(levels, levels, `==`) else term$kernel[levels, levels]
  envs <- max(env)
  across <- if (is.null(term$across)) "same" else term$across
  among_envs <- switch(across,
    same = function(own) matrix(own, envs, envs),
    independent = ,
    diagonal = function(own) diag(own, envs),
    factors = function(own) tcrossprod(matrix(own, envs))
  )
  part <- variance_part(
    switch(across, diagonal = envs, factors = envs * term$factors, 1), unit, 0,
    function(own) among_envs(own)[env, env] * kernel,
    function(own, against_v) {
      against_g <- rowsum(t(rowsum(against_v * kernel, env)), env)
      switch(across,
        same = sum(against_g),
        independent = sum(diag(against_g)),
        diagonal = diag(against_g),
        factors = c(2 * against_g %*% matrix(own, envs))
      )
    }
  )
  if (across == "factors") {
    part$unit <- sqrt(part$unit)
    part$start <- part$unit / 2 * c(cos(outer(seq_len(envs), seq_len(term$factors) - 1)))
    part$lower <- -part$upper
  }
  part
}

# AR1 x AR1: a variance, then a correlation for each of the plots' coordinates.
spatial_part <- function(places, unit) {
  lags <- lapply(places, function(at) abs(outer(at, at, `-`)))
  each_axis <- function(own) Map(`^`, own[-1], lags)
  limits <- rep(0.999, length(lags))
  list(
    unit = c(unit, 0 * limits + 1), lower = c(1e-6 * unit, -limits), upper = c(Inf, limits),
    start = stats::setNames(c(unit / 3, 0 * limits + 0.5), c("variance", names(lags))),
    v = function(own) own[1] * Reduce(`*`, each_axis(own)),
    score = function(own, against_v) {
      axes <- each_axis(own)
      of_rho <- vapply(seq_along(lags), function(k) {
        slope <- lags[[k]] * own[k + 1]^pmax(lags[[k]] - 1, 0)
        own[1] * sum(Reduce(`*`, axes[-k], slope * against_v))
      }, 0)
      c(sum(Reduce(`*`, axes, against_v)), of_rho)
    }
  )
}
