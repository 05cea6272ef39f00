# What a fit of trials.R reports: variances, their ratios and their tests.

# By term, the mean variance in an environment and the mean covariance between two.
moments <- function(fit, theta) {
  found <- vapply(fit$terms, function(term) {
    g <- term$parameters$g(theta[term$places])
    c(mean(diag(g)), if (term$source != "" && is_shared(term) && length(g) > 1) mean(g[upper.tri(g)]) else 0)
  }, c(0, 0))
  cbind(found, if (fit$trial$known) c(mean(fit$records$scale), 0))
}

trial_variances <- function(fit) {
  common <- each(which(vapply(fit$terms, function(term) term$form == "factors", TRUE)), function(k) {
    found <- with_error(fit, function(theta) moments(fit, theta)[1, k])
    rows <- variance_rows(fit$terms[[k]]$name, found[1], found[2], FALSE, Inf)
    allowing(rows, variance = rows$within.variance + 1e-5 * mean(fit$model$squares), se = 0.02 * rows$se + 1e-3 * mean(fit$model$squares))
  })
  known <- if (fit$trial$known) variance_rows("residual", mean(fit$records$scale), NA, FALSE, 0)
  stacked(list(common, components(fit), known))
}

# The limits of one trait's part of a joint fit come from the whole.
in_all <- function(fit) function(sum) if (is.null(fit$whole)) sum else c(sum[1], replace(0 * fit$whole$theta, fit$places, sum[-1]))

has_factors <- function(fit) any(fit$model$kind == "loading")

# Each term with factors might also hold those of another: what each would add to V and to `moments`.
exchanges <- function(fit) {
  factored <- which(vapply(fit$terms, function(term) term$form == "factors", TRUE))
  unlist(recursive = FALSE, lapply(factored, function(k) {
    axes <- lapply(fit$terms[setdiff(factored, k)], function(other) asplit(svd(other$g, other$factors)$u, 2))
    lapply(unlist(axes, recursive = FALSE), function(axis) {
      added <- 0 * moments(fit, fit$theta)
      added[, k] <- c(mean(axis^2), mean((axis %o% axis)[upper.tri(axis %o% axis)]))
      list(dv = fit$terms[[k]]$k * tcrossprod(fit$terms[[k]]$x %*% axis), moments = added)
    })
  }))
}

trial_squares <- function(fit) {
  lacking <- exchanges(fit)
  wider <- if (length(lacking)) list(wider = dense_squares(fit, lapply(lacking, `[[`, "dv")), exchanges = lacking)
  c(dense_squares(whole_of(fit)), wider)
}

# A linear function of the `moments`, and then its gradient.
of_moments <- function(fit, squares, f) {
  own <- in_all(fit)(with_gradient(fit, function(theta) f(moments(fit, theta))))
  c(own, vapply(squares$exchanges, function(exchange) f(exchange$moments), 0))
}

limited_variances <- function(fit, squares) {
  common <- vapply(which(vapply(fit$terms, function(term) term$form == "factors", TRUE)), function(k) {
    variance_limits(squares, of_moments(fit, squares, function(m) m[1, k]))
  }, c(0, 0))
  ends <- cbind(common, parameter_limits(fit, squares, in_all(fit)), if (fit$trial$known) NA)
  rows <- trial_variances(fit)
  ends[, which(rows$component == "large")] <- NA # these records chose its markers
  with_ends(rows, ends, pmin(rows$within.variance, 5e-4 * mean(fit$model$squares)), has_factors(fit))
}

heritabilities <- function(fit, squares = NULL) {
  terms <- genetic_terms(fit)
  source <- c(vapply(terms, `[[`, "", "source"), "")
  size <- c(vapply(terms, size_of, 0), 1)
  additive <- source %in% linear_sources
  genetic <- source != ""
  interacting <- unique(source[c(!vapply(terms, is_shared, TRUE), FALSE)])
  ratio <- function(parameter, top, moment = 1, bottom = TRUE) {
    if (!any(top)) return(NULL)
    found <- vapply(list(1, size), function(by) {
      with_error(fit, function(theta) with(list(m = moments(fit, theta)), sum((by * m[moment, ])[top]) / sum((by * m[1, ])[bottom])))
    }, c(0, 0))
    if (all(fit$at_bound[fit$model$owner %in% which(rep_len(bottom, length(source)))])) found[] <- NA
    found[2, !found[2, ] > 1e-6] <- NA
    row <- frame(parameter, value = found[1, 1], se = found[2, 1], scaled = found[1, 2], scaled_se = found[2, 2])
    if (is.null(squares)) return(row)
    sum_of <- function(moment, terms) of_moments(fit, squares, function(m) sum((size * m[moment, ])[terms]))
    lowest <- -((moment == 2 && has_factors(fit)) || isTRUE(row$scaled < 0))
    ends <- if (is.na(row$scaled)) c(NA, NA) else ratio_limits(squares, sum_of(moment, top), sum_of(1, bottom), lowest)
    with_ends(row, cbind(ends), 3e-4, has_factors(fit))
  }
  rows <- stacked(list(
    ratio("h2", additive), ratio("d2", source %in% dominant_sources), if (any(genetic & !additive)) ratio("H2", genetic),
    each(interacting, function(name) ratio(paste0("correlation:", name), source == name, 2, source == name)),
    if (length(interacting)) ratio("correlation:genetic", genetic, 2, genetic),
    if (length(interacting) || has_factors(fit)) ratio("H2_main", genetic, 2)
  ))
  near <- function(se) 2e-4 + 3e-3 * pmax(se, 0, na.rm = TRUE)
  allowing(allowing_share(rows, 1e-2, c("se", "scaled_se")), value = near(rows$se), scaled = near(rows$scaled_se))
}

# A main effect takes its interaction with it.
reduced_fits <- function(fit) {
  fits <- lapply(fit$given, function(term) {
    stays <- function(other) if (is_shared(term)) other$source != term$source else other$name != term$name
    fit_trial(fit$trial, Filter(stays, fit$given), fit$rows, fit$how)
  })
  stats::setNames(fits, vapply(fit$given, `[[`, "", "name"))
}

# Under the null each variance is zero half of the time (Self and Liang 1987).
likelihood_ratios <- function(fit, reduced) {
  each(names(reduced), function(term) {
    lrt <- max(2 * (fit$loglik - reduced[[term]]$loglik), 0)
    dropped <- length(fit$theta) - length(reduced[[term]]$theta)
    bounded <- sum(fit$model$kind == "variance") - sum(reduced[[term]]$model$kind == "variance")
    loadings <- function(fit) total(fit$terms, function(term) c(term$factors, 0)[1] * ncol(term$x))
    added <- max(loadings(fit) - loadings(reduced[[term]]) - 3, 0) # an absent factor fits the noise as it likes
    tail <- function(x) sum(stats::dbinom(0:bounded, bounded, 0.5) * stats::pchisq(x, dropped + added - 0:bounded, lower.tail = FALSE))
    single <- function(x) stats::pchisq(x, 1, lower.tail = FALSE)
    near <- 2e-3 + if (is.null(fit$model$penalty)) 0 else 1e-2
    lrt <- lrt * (lrt > 1e-6)
    reach <- function(p) p(max(lrt - near, 0)) - p(lrt + near)
    row <- frame(term, lrt, p = tail(lrt), p_chisq1 = single(lrt), variances = dropped)
    if (term == "large") row[c("p", "p_chisq1")] <- NA_real_ # these records chose its markers
    allowing(row, lrt = near, p = reach(tail), p_chisq1 = reach(single))
  })
}

model_tables <- function(fit, study, stated) {
  alone <- if (is.null(fit$whole)) fit else fit$alone
  reduced <- reduced_fits(alone)
  trial <- fit$trial
  fits <- c(list(full = alone), stats::setNames(reduced, paste("without", names(reduced))))
  near <- if (is.null(fit$model$penalty)) 1e-3 else 1e-2
  models <- each(names(fits), function(model) {
    rows <- frame(model, trial_variances(fits[[model]]), loglik = fits[[model]]$loglik, aic = fits[[model]]$aic)
    allowing(rows, loglik = near, aic = 2 * near)
  })
  count <- length(trial$envs)
  has_own <- any(vapply(fit$terms, function(term) term$form %in% c("diagonal", "factors"), TRUE))
  is_exact <- !trial$known && any(fit$at_bound[fit$model$owner == length(fit$terms)])
  tested <- widened(if (is_exact) steadied(fit) else fit)
  whole <- if (is.null(fit$whole)) tested else fit$whole$climbed
  spread <- if (has_own || !is.null(fit$whole) || !identical(tested$theta, fit$theta)) whole$spread else usual_spread(fit)
  unit <- diag(length(whole$effects))[if (is.null(fit$whole)) TRUE else fit$whole$of_trait == fit$place, , drop = FALSE]
  to_zero <- diag(nrow(unit)) # the means are given where each covariate is zero
  to_zero[seq_len(count), count + seq_along(trial$origins)] <- rep(-trial$origins, each = count)
  covariance <- to_zero %*% tcrossprod(tested$covariance, to_zero)
  effects <- frame(
    effect = c(if (count > 1) paste("env", trial$envs) else "mean", colnames(trial$slopes)), term = c(rep(if (count > 1) stated$anova$term[1] else "mean", count), trial$term), estimate = drop(to_zero %*% tested$effects),
    se = sqrt(diag(covariance)), df = nrow(fit$records) - nrow(unit), t = NA_real_, p = NA_real_
  )
  effects <- with_t_tests(near_tests(effects), whole, seq_len(nrow(unit)) > count | count <= 100, spread, to_zero %*% unit)
  effects[seq_len(count), c("t", "p")] <- NA
  terms <- split(count + seq_along(trial$term), factor(trial$term, unique(trial$term)))
  alike <- if (count > 1) frame(term = stated$anova$term[1], f_test(whole, sweep(unit[2:count, , drop = FALSE], 2, unit[1, ]), spread))
  squares <- trial_squares(fit)
  left <- fit$records$y - held_out(fit, fit$rows)
  residuals <- frame(id = study$ids[fit$records$who], observed = fit$records$y, fitted = fit$records$y - left, residual = left)
  if (count > 1) residuals$env <- trial$envs[fit$records$env]
  list(
    variances = limited_variances(fit, squares), heritability = heritabilities(fit, squares), tests = likelihood_ratios(alone, reduced), models = models,
    fixed_effects = effects, fixed_covariance = if (!is.null(stated$fixed_covariance)) covariance_rows(covariance),
    anova = stacked(list(alike, each(names(terms), function(term) frame(term, f_test(whole, unit[terms[[term]], , drop = FALSE], spread))))),
    residuals = allowing(residuals, fitted = nearness(fit), residual = nearness(fit)),
    uncorrected_qgg = if (!has_own && !trial$known && is.null(fit$whole)) plain_qgg(fit)
  )
}

nearness <- function(fit) sqrt(mean(fit$model$squares)) * if (has_factors(fit)) 5e-3 else 1e-3

# What qgg::greml() gives if it is simply called.
plain_qgg <- function(fit) {
  terms <- genetic_terms(fit)
  if (all(vapply(terms, is_line, TRUE)) || any(fit$records$scale != 1) || !requireNamespace("qgg", quietly = TRUE)) return(NULL)
  kernels <- lapply(terms, function(term) term$k * (term$x %*% tcrossprod(term$parameters$g(1), term$x)))
  plain <- tryCatch(suppressWarnings(qgg::greml(y = fit$model$y, X = fit$model$x, GRM = kernels)$theta), error = function(e) NULL)
  if (length(plain) != length(fit$theta)) return(NULL)
  rows <- components(fit)[c("component", "variance")]
  close <- abs(plain - rows$variance) <= 1e-3 * rows$variance + 1e-6 * max(rows$variance)
  frame(rows, uncorrected_qgg = unname(plain), verdict = ifelse(close, "agree", "would differ"))
}
