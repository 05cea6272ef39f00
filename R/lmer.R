# Variance components of independent random factors, from lme4. Names reach it only as data.
picnc_lmer <- function(y, x, factors, weights = rep(1, length(y))) {
  need_package("lme4")
  data <- stats::setNames(as.data.frame(lapply(factors, factor)), paste0("f", seq_along(factors)))
  columns <- names(data)
  data$y <- y
  data$x <- as.matrix(x)
  data$w <- weights
  # lme4's own tolerance leaves the variances right to about three digits.
  control <- lme4::lmerControl(
    optimizer = "bobyqa", optCtrl = list(rhoend = 1e-9), calc.derivs = FALSE,
    check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore", check.scaleX = "ignore",
    check.conv.singular = "ignore"
  )
  # A saved fit takes its formula's environment along, so that holds only the data.
  home <- list2env(list(data = data), parent = globalenv())
  formula <- stats::reformulate(c("0", "x", sprintf("(1 | %s)", columns)), "y", env = home)
  fit <- do.call(lme4::lmer, list(formula, quote(data), weights = quote(w), control = control))
  residual <- stats::sigma(fit)^2
  variances <- vapply(lme4::VarCorr(fit)[columns], `[`, 0, 1)
  variances[variances < 1e-9 * residual] <- 0
  list(
    parameters = stats::setNames(c(variances, residual), c(names(factors), "residual")),
    loglik = (-lme4::REMLcrit(fit) + (length(y) - ncol(data$x)) * log(2 * pi)) / 2,
    effects = unname(lme4::fixef(fit)), py = unname(stats::residuals(fit)) * weights / residual,
    fit = fit
  )
}
