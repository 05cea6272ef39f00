# lme4 on the user's own variables. A term is the names of its variables, and the intercept has none.
# The names become symbols, never code.
named_lmer <- function(variables, response, fixed, random, weights) {
  need_package("lme4")
  data <- structure(variables, class = "data.frame", row.names = seq_along(weights))
  joined <- function(parts, operator) Reduce(function(a, b) call(operator, a, b), parts)
  product <- function(names) joined(lapply(names, as.name), ":")
  summands <- function(terms) {
    named <- lapply(Filter(length, terms), product)
    if (length(named) == length(terms)) c(0, named) else if (length(named)) named else list(1)
  }
  bars <- lapply(random, function(term) {
    call("|", joined(summands(term$effects), "+"), product(term$group))
  })
  right <- joined(c(summands(fixed), lapply(bars, function(bar) call("(", bar))), "+")
  # A saved fit takes its formula's environment along, so that holds only the data.
  home <- new.env(parent = globalenv())
  # lme4's own tolerance leaves the variances right to about three digits.
  fitting <- bquote(lme4::lmer(
    .(stats::as.formula(call("~", as.name(response), right), home)), data = data,
    control = lme4::lmerControl(
      optimizer = "bobyqa", optCtrl = list(rhoend = 1e-9), calc.derivs = FALSE,
      check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore", check.scaleX = "ignore",
      check.conv.singular = "ignore", check.rankX = "silent.drop.cols"
    )
  ))
  if (any(weights != 1)) {
    name <- utils::tail(make.unique(c(names(data), "weights")), 1)
    data[[name]] <- weights
    fitting$weights <- as.name(name)
  }
  home$data <- data
  fit <- lmer_at_any_origin(fitting, home, response)
  x <- lme4::getME(fit, "X")
  residual <- stats::sigma(fit)^2
  list(
    loadings = lmer_loadings(fit, bars, data), residual = residual,
    # With log|X'X| added, the likelihood is the same for any coding of the fixed effects.
    loglik = (-lme4::REMLcrit(fit) + (nrow(x) - ncol(x)) * log(2 * pi)) / 2 + half_log_gram(x),
    fixed_part = unname(drop(x %*% lme4::fixef(fit))),
    py = unname(stats::residuals(fit)) * weights / residual, fit = fit
  )
}

half_log_gram <- function(x) sum(log(abs(diag(qr.R(qr(x, tol = 0))))))

# Far from zero, rounding stops lme4's search early. It then searches on what least squares leaves
# of the response, which has the same optimum.
lmer_at_any_origin <- function(fitting, home, response) {
  y <- home$data[[response]]
  if (abs(mean(y)) > 1000 * stats::sd(y)) {
    x <- stats::model.matrix(lme4::nobars(fitting[[2]]), home$data)
    home$data[[response]] <- stats::lm.fit(x, y)$residuals
    fitting$start <- lme4::getME(eval(fitting, home), "theta")
    fitting$control <- utils::modifyList(as.list(fitting$control), list(optCtrl = NULL))
    fitting$control <- as.call(replace(fitting$control, "optimizer", list(NULL)))
    home$data[[response]] <- y
  }
  eval(fitting, home)
}

# For each bar, L with G = LL'. lme4 sorts the terms, so each is known by its group and columns.
lmer_loadings <- function(fit, bars, data) {
  columns <- lme4::getME(fit, "cnms")
  inner <- lapply(bars, function(bar) stats::model.matrix(stats::as.formula(call("~", bar[[2]])), data))
  wanted <- mapply(function(bar, z) paste(c(deparse1(bar[[3]]), colnames(z)), collapse = "\n"), bars, inner)
  held <- mapply(function(...) paste(c(...), collapse = "\n"), names(columns), columns)
  Map(function(relative, z) {
    if (length(relative) == 1 && relative^2 * mean(stats::weights(fit) * z^2) < 1e-9) relative[] <- 0
    unname(relative) * stats::sigma(fit)
  }, unname(lme4::getME(fit, "Tlist"))[match(wanted, held)], inner)
}

# Variance components of independent random factors, from a design matrix.
picnc_lmer <- function(y, x, factors, weights = rep(1, length(y))) {
  x <- as.matrix(x)
  groups <- stats::setNames(lapply(factors, factor), paste0("f", seq_along(factors)))
  random <- lapply(names(groups), function(name) list(effects = list(NULL), group = name))
  found <- named_lmer(c(list(y = y, x = x), groups), "y", list("x"), random, weights)
  variances <- c(unlist(found$loadings)^2, found$residual)
  list(
    parameters = stats::setNames(variances, c(names(factors), "residual")),
    loglik = found$loglik - half_log_gram(x), effects = unname(lme4::fixef(found$fit)),
    py = found$py, fit = found$fit
  )
}
