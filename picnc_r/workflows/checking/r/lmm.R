# `lmm`. lme4 fits what it can, and dense REML the rest. lmerTest and emmeans give the hypotheses.

# `variables` are the formula's, evaluated, and `terms` number them. `coding` is the user's design.
witness_lmm <- function(y, data_row, variables, terms, coding, components, residual, reml, asked, new) {
  by <- paste(need("lme4"), need("lmerTest"), sep = ", ")
  data <- placeholders(variables, length(y))
  written <- vapply(terms, function(term) paste0("v", term, collapse = ":"), "")[lengths(terms) > 0]
  fixed <- paste(c(if (all(lengths(terms) > 0)) "0" else "1", written), collapse = " + ")
  suits_lme4 <- is.null(residual$group) && !residual$known && length(components) &&
    all(vapply(components, function(one) is.null(one$kinship) && is.null(one$places) && !one$is_residual && all(one$forms %in% c("same", "unstructured")), TRUE))
  turned <- lapply(components, uncorrelated)
  fit <- if (suits_lme4) lme4_fit(y, data, fixed, turned, residual, reml)
  if (is.null(fit)) {
    fit <- dense_fit(y, data, fixed, turned, residual, reml)
    by <- "dense REML"
  }
  x <- lme4::getME(fit$lmer, "X")
  to_users <- qr.coef(qr(coding$x), x)
  loglik <- fit$loglik + reml * c(determinant(to_users)$modulus)
  count <- fit$parameters + ncol(x)
  models <- frame(records = length(y), parameters = count, loglik, aic = 2 * (count - loglik), bic = count * log(length(y)) - 2 * loglik)
  hypotheses <- Filter(nrow, lmerTest::show_tests(stats::anova(fit$lmer, ddf = "Satterthwaite"), names = FALSE))
  parts <- lapply(strsplit(as.character(names(hypotheses)), ":"), function(names) sort(as.integer(substring(names, 2))))
  anova <- each(seq_along(hypotheses), function(k) {
    own <- terms[[Position(function(term) identical(sort(as.integer(term)), parts[[k]]), terms)]]
    frame(term = paste(names(variables)[own], collapse = ":"), fit$f_test(hypotheses[[k]]))
  })
  near <- 1e-3 * stats::sd(y - x %*% fit$effects)
  values <- function(x, levels, inner) {
    drop(x %*% fit$effects) + total(names(fit$blups), function(k) {
      rowSums(rbind(0, fit$blups[[k]]$value)[levels[[k]] + 1, , drop = FALSE] * inner[[k]])
    })
  }
  fitted <- values(x, lapply(components, `[[`, "level"), lapply(components, `[[`, "x"))
  claims <- list(
    models = claim(allowing(models, loglik = 1e-3, aic = 2e-3, bic = 2e-3), NULL, by),
    fixed_effects = claim(frame(effect = coding$names, with_limits(fit$t_tests(to_users))), "effect", by),
    anova = claim(anova, "term", by, partial = TRUE),
    variances = claim(fit$variances, c("component", "effect", "other"), by),
    random_effects = claim(each(names(fit$blups), function(k) blup_rows(components[[k]], fit$blups[[k]])), c("component", "level", "effect"), by),
    residuals = claim(allowing(frame(data_row, observed = y, fitted, residual = y - fitted), fitted = near, residual = near), "data_row", by)
  )
  if (!is.null(new)) {
    rows <- stats::model.matrix(stats::as.formula(paste("~", fixed)), placeholders(new$variables, length(new$known)))
    predicted <- values(rows[, colnames(x), drop = FALSE], new$levels, new$inner)
    aliases <- qr.coef(qr(x), stats::model.matrix(stats::as.formula(paste("~", fixed)), data))
    predicted[rowSums(abs(rows[, colnames(x), drop = FALSE] %*% aliases - rows)) > 1e-6 * rowSums(abs(rows))] <- NA
    claims$predictions <- claim(allowing(frame(predicted = replace(rep(NA, new$count), new$known, predicted)), predicted = 3 * near), NULL, by)
  }
  c(claims, Map(marginal_claim, names(asked), asked, MoreArgs = list(fit = fit, data = data)))
}

# A free G is fitted in a `basis` where its covariates are uncorrelated, since slopes on years would
# leave the search no digits. Variances and BLUPs are then turned back.
uncorrelated <- function(one) {
  is_free <- all(one$forms == "unstructured") || (all(one$forms == "same") && ncol(one$x) == 1)
  root <- if (is_free) qr.R(qr(one$x, tol = 0)) / sqrt(nrow(one$x)) else diag(ncol(one$x))
  one$basis <- backsolve(root * sign(diag(root)), diag(ncol(root)))
  replace(one, "x", list(one$x %*% one$basis))
}

# The users' names never become code: variable k is called vk.
placeholders <- function(variables, rows) {
  data <- data.frame(row.names = seq_len(rows))
  for (k in seq_along(variables)) data[[paste0("v", k)]] <- variables[[k]]
  data
}

quiet_lmer <- function(text, data, ...) {
  control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-9), check.nobs.vs.nRE = "ignore", check.nobs.vs.nlev = "ignore",
                               check.conv.singular = "ignore", check.rankX = "silent.drop.cols", check.scaleX = "ignore")
  suppressWarnings(do.call(lmerTest::lmer, list(stats::as.formula(text), data, control = control, ...)))
}

with_limits <- function(rows) {
  reach <- rows$se * stats::qt(0.975, rows$df)
  near <- rows$within.estimate + 5e-3 * reach
  allowing(frame(rows, lower = rows$estimate - reach, upper = rows$estimate + reach), lower = near, upper = near)
}

# The rows of a component whose G is `g` of the parameters, which have the covariance `spread`.
# `sum_of` gives an entry of G, with its gradient against the parameters of `squares`.
covariance_entries <- function(component, turned_g, theta, unit, spread, squares, turned_sum) {
  basis <- component$basis
  g <- function(theta) basis %*% tcrossprod(turned_g(theta), basis)
  sum_of <- function(a, b) {
    weights <- basis[a, ] %o% basis[b, ]
    total(which(weights != 0), function(k) weights[k] * turned_sum(min(row(basis)[k], col(basis)[k]), max(row(basis)[k], col(basis)[k])))
  }
  at <- g(theta)
  cells <- which(upper.tri(at, diag = TRUE) & (row(at) == col(at) | component$paired), arr.ind = TRUE)
  if (component$pooled) cells <- cells[1, , drop = FALSE]
  gradients <- matrix(unlist(lapply(derivatives(g, theta, 1e-5 * unit), `[`, cells)), nrow(cells))
  se <- sqrt(pmax(rowSums(gradients %*% spread * gradients), 0))
  sizes <- sqrt(diag(at)[cells[, 1]] * diag(at)[cells[, 2]])
  is_pair <- cells[, 1] != cells[, 2]
  rows <- frame(
    component = component$name, effect = if (component$pooled) "Intercept" else component$effects[cells[, 1]],
    other = ifelse(is_pair, component$effects[cells[, 2]], ""), variance = at[cells],
    correlation = ifelse(is_pair & sizes > 0, at[cells] / sizes, NA), se = ifelse(se > 0, se, NA)
  )
  least <- 1e-5 * max(diag(g(unit)))
  ends <- apply(cells, 1, function(at) variance_limits(squares, sum_of(at[1], at[2]), c(if (at[1] == at[2]) 0 else -Inf, Inf)))
  rows <- with_ends(rows, ends, 1e-3 * se + least, any(component$forms == "factors"))
  allowing(rows, variance = 1e-4 * sizes + 3e-3 * se + least, correlation = 3e-3 + least / sizes, se = 1e-2 * se + least)
}

# The variances' own errors add to these, by the BLUPs' derivatives (Kackar and Harville 1984), without factors up to the effect's mean square.
with_parameters <- function(value, errors, moved, spread, has_factors = FALSE) {
  slopes <- matrix(unlist(moved), ncol = length(moved))
  errors + pmin(if (has_factors) Inf else errors + value^2, 2 * rowSums(slopes %*% spread * slopes))
}

# BLUPs have their errors at variances that are kept off zero (Chung and others 2013). Each column
# of `sums` is a variance, with its gradient. None gains more than its `unit`, which explains all,
# but for what Student's t asks of one from few `levels`.
off_zero <- function(squares, sums, unit = Inf, levels = Inf) {
  errors <- crossprod(squares$axes, sums[-1, , drop = FALSE])
  free <- sums[1, ] + drop(squares$freed %*% errors)
  pmin((free + sqrt(free^2 + 4 * colSums(errors^2))) / 2, sums[1, ] + unit) +
    pmax(sums[1, ], 0) * ((stats::qt(0.975, levels - 1) / stats::qnorm(0.975))^2 - (1 + sqrt(1 + 8 / (levels - 1))) / 2)
}

# The like for a free G, along its principal axes; as a factor of it. `weighted` is Z times Py.
factor_off_zero <- function(squares, sum_of, weighted, levels, unit = Inf) {
  root <- chol(crossprod(weighted))
  sums <- mapply(sum_of, pmin(row(root), col(root)), pmax(row(root), col(root)))
  free <- matrix(c(1, squares$axes %*% squares$freed) %*% sums, nrow(root))
  axes <- eigen(root %*% tcrossprod(free, root), symmetric = TRUE)$vectors
  along <- sums %*% rbind(apply(crossprod(root, axes), 2, tcrossprod))
  sweep(backsolve(root, axes), 2, sqrt(off_zero(squares, along, if (length(root) == 1) unit * c(root)^2 else Inf, levels)), "*")
}

blup_rows <- function(component, blups) {
  seen <- row(blups$value) > 0
  if (is.null(component$kinship) && is.null(component$places) && component$within) seen <- rowsum(component$x, component$level) > 0
  rows <- frame(component = component$name, level = component$levels[row(seen)], effect = component$effects[col(seen)],
                estimate = c(blups$value), se = sqrt(pmax(c(blups$errors), 0)))[c(seen), ]
  if (component$within) rows[c("level", "effect")] <- list(paste(rows$level, rows$effect, sep = ":"), "Intercept")
  near <- 3e-3 * rows$se + blups$least
  allowing(rows, estimate = near, se = near)
}

# --- By lme4, with the errors that it does not give from Henderson's equations. It cannot fit records without error.

lme4_fit <- function(y, data, fixed, components, residual, reml) {
  data$y <- y
  bars <- vapply(seq_along(components), function(k) {
    z <- sprintf("z%d_%d", k, seq_len(ncol(components[[k]]$x)))
    data[c(z, paste0("g", k))] <<- frame(components[[k]]$x, factor(components[[k]]$level))
    sprintf("(0 + %s | g%d)", paste(z, collapse = " + "), k)
  }, "")
  weights <- 1 / residual$scale
  usual <- stats::median(weights) # lmerTest's derivatives need weights near 1
  climb <- function(start) quiet_lmer(paste(c(paste("y ~", fixed), bars), collapse = " + "), data, weights = weights / usual, REML = reml, start = start)
  lmer <- tryCatch(climb(NULL), error = function(e) NULL)
  if (is.null(lmer)) return(NULL)
  # lme4 can stop at an intercept's variance of zero, where a correlation cannot change its sign.
  for (slope in if (thorough) c(-0.5, 0.5)) {
    other <- climb(ifelse(lme4::getME(lmer, "lower") == 0, 0.5, slope))
    if (stats::logLik(other) > stats::logLik(lmer)) lmer <- other
  }
  sigma <- stats::sigma(lmer) * sqrt(usual)
  all <- mean(stats::lm.fit(lme4::getME(lmer, "X"), y)$residuals^2)
  if (sigma^2 < 1e-12 * all * usual) return(NULL)
  roots <- lapply(lme4::getME(lmer, "Tlist")[match(paste0("g", seq_along(components)), names(lme4::getME(lmer, "cnms")))], `*`, stats::sigma(lmer))
  each_z <- lapply(components, function(one) Matrix::t(Matrix::KhatriRao(Matrix::fac2sparse(factor(one$level)), t(one$x))))
  x <- lme4::getME(lmer, "X")
  precision <- weights / sigma^2
  henderson <- function(roots, precision) {
    spreads <- Map(function(one, root) Matrix::kronecker(Matrix::Diagonal(length(unique(one$level))), root), components, roots)
    design <- do.call(cbind, c(list(x), Map(`%*%`, each_z, spreads)))
    equations <- Matrix::crossprod(design, precision * design) + Matrix::Diagonal(x = rep(0:1, c(ncol(x), ncol(design) - ncol(x))))
    list(spreads = spreads, design = design, inverse = chol2inv(chol(as.matrix(equations))))
  }
  solved <- henderson(roots, precision)
  design <- solved$design
  inverse <- solved$inverse
  project <- function(v, by = inverse) as.matrix(precision * (v - design %*% (by %*% as.matrix(Matrix::crossprod(design, precision * v)))))
  py <- drop(project(y))

  sizes <- lapply(components, function(one) sigma / sqrt(usual * colMeans(one$x^2)))
  own <- Map(function(root, size) replace(root, abs(root) < 1e-4 * size, 0)[lower.tri(root, diag = TRUE)], roots, sizes)
  units <- lapply(sizes, function(size) (size %o% (1 + 0 * size))[lower.tri(diag(length(size)), diag = TRUE)])
  g_of <- function(k) function(entries) tcrossprod(replace(0 * roots[[k]], lower.tri(roots[[k]], diag = TRUE), entries))
  sloped <- do.call(cbind, c(lapply(seq_along(own), function(k) {
    one <- components[[k]]
    sums <- rowsum(one$x * py, one$level)[as.character(one$level), , drop = FALSE]
    vapply(derivatives(g_of(k), own[[k]], 1e-3 * units[[k]]), function(dg) rowSums(one$x %*% dg * sums), y)
  }), list(py / weights)))
  projected <- project(sloped)
  owner <- rep(seq_along(own), lengths(own))
  entries <- each(seq_along(own), function(k) frame(k, which(lower.tri(roots[[k]], diag = TRUE), arr.ind = TRUE)))
  picked <- function(k, a, b) with(list(half = replace(0 * roots[[k]], cbind(a, b), 1)), pmax(half, t(half)))
  of_levels <- function(k, a, b) Matrix::kronecker(Matrix::Diagonal(length(unique(components[[k]]$level))), picked(k, a, b))
  slopes <- function(columns) c(Map(function(k, a, b) {
    as.matrix(each_z[[k]] %*% (of_levels(k, a, b) %*% Matrix::crossprod(each_z[[k]], columns)))
  }, entries$k, entries$row, entries$col), list(columns / weights))
  is_zero <- lengths(own) == 1 & vapply(own, function(one) one[1] == 0, TRUE)
  is_curved <- vapply(seq_along(own), function(k) is_singular(g_of(k)(own[[k]]), sizes[[k]]^2), TRUE)
  score_by <- function(inverse) unlist(Map(function(k, a, b) {
    if (!is_zero[k] && !is_curved[k]) return(0)
    z <- as.matrix(each_z[[k]])
    sum(of_levels(k, a, b) * (crossprod(py %*% z) - crossprod(z, project(z, inverse)))) / 2
  }, entries$k, entries$row, entries$col))
  score <- score_by(inverse)
  squares <- mean_squares(py, slopes, project, c(score, 0), c(is_zero[entries$k], FALSE), any(is_curved))
  if (!reml) { # the full likelihood takes the fixed effects as known
    is_fixed <- seq_len(ncol(inverse)) <= ncol(x)
    score <- score_by(inverse - inverse[, is_fixed] %*% solve(inverse[is_fixed, is_fixed], inverse[is_fixed, , drop = FALSE]))
  }
  of_factors <- function(theta) unlist(lapply(seq_along(own), function(k) with(list(g = g_of(k)(theta[which(owner == k)])), g[lower.tri(g, diag = TRUE)])))
  bend <- boundary_bend(of_factors, score, c(unlist(own), sigma^2), c(unlist(units), sigma^2))
  spread <- inverse_among(crossprod(sloped, projected) / 2 + bend, rep(TRUE, ncol(sloped)), c(unlist(units), sigma^2))
  sum_of <- function(k) function(a, b) c(g_of(k)(own[[k]])[a, b], entries$k == k & entries$row == b & entries$col == a, 0)
  raised <- henderson(lapply(seq_along(own), function(k) factor_off_zero(squares, sum_of(k), components[[k]]$x * py, length(unique(components[[k]]$level)), all / mean(components[[k]]$x^2))),
                      weights / off_zero(squares, cbind(c(sigma^2, 0 * score, 1)), all * usual))
  variances <- stacked(list(
    each(seq_along(own), function(k) {
      covariance_entries(components[[k]], g_of(k), own[[k]], units[[k]], spread[which(owner == k), which(owner == k)], squares, sum_of(k))
    }),
    covariance_entries(residual_component(""), as.matrix, sigma^2, sigma^2, spread[ncol(spread), ncol(spread)], squares, function(a, b) c(sigma^2, 0 * score, 1))
  ))
  block <- rep(0:length(own), c(ncol(x), vapply(each_z, ncol, 0)))
  blups <- lapply(stats::setNames(seq_along(components), names(components)), function(k) {
    one <- components[[k]]
    spreads <- Matrix::kronecker(Matrix::Diagonal(length(unique(one$level))), one$basis) %*% raised$spreads[[k]]
    errors <- Matrix::rowSums(spreads %*% raised$inverse[block == k, block == k] * spreads)
    value <- tcrossprod(as.matrix(lme4::ranef(lmer, condVar = FALSE)[[paste0("g", k)]]), one$basis)
    moved <- lapply(seq_len(ncol(sloped)), function(j) -rowsum(one$x * projected[, j], one$level) %*% tcrossprod(roots[[k]]))
    direct <- lapply(derivatives(g_of(k), own[[k]], 1e-3 * units[[k]]), function(dg) rowsum(one$x * py, one$level) %*% dg)
    moved[which(owner == k)] <- Map(`+`, moved[which(owner == k)], direct)
    list(value = value, errors = with_parameters(value, matrix(errors, nrow(value), byrow = TRUE), lapply(moved, tcrossprod, one$basis), spread),
         least = 1e-3 * min(sizes[[k]] * diag(one$basis)))
  })
  contest <- function(contrasts, joint) lmerTest::contest(lmer, contrasts, joint = joint, confint = FALSE)
  list(
    lmer = lmer, effects = lme4::fixef(lmer), loglik = c(stats::logLik(lmer)), parameters = ncol(sloped), variances = variances, blups = blups,
    t_tests = function(contrasts) near_tests(stats::setNames(contest(contrasts, FALSE), c("estimate", "se", "df", "t", "p"))),
    f_test = function(contrasts) near_f(stats::setNames(contest(contrasts, TRUE)[3:6], c("df", "den_df", "F", "p")))
  )
}

residual_component <- function(effects) list(name = "residual", effects = effects, paired = FALSE, pooled = FALSE, basis = diag(length(effects)))

# --- By dense REML. A stand-in for lme4 carries the fixed effects to lmerTest and emmeans.

dense_fit <- function(y, data, fixed, components, residual, reml) {
  data[c("y", "g")] <- list(y, factor(seq_along(y) %% 2))
  lmer <- quiet_lmer(paste("y ~", fixed, "+ (1 | g)"), data)
  among <- lapply(components, function(one) {
    if (!is.null(one$places)) ar1_field("", one$places)$kernel else if (is.null(one$kinship)) diag(length(one$levels)) else one$kinship
  })
  terms <- unlist(recursive = FALSE, lapply(names(components), function(k) {
    one <- components[[k]]
    field <- if (!is.null(one$places)) ar1_field("", one$places[one$level, , drop = FALSE])
    kernel <- if (is.null(field)) among[[k]][one$level, one$level] else field$kernel
    lapply(one$forms, function(form) random_term(k, kernel, form, one$x, c(character(), field$correlations), factors = one$factors, floored = !is.null(field)))
  }))
  if (!residual$known && !any(vapply(components, `[[`, TRUE, "is_residual"))) {
    groups <- if (is.null(residual$group)) factor(character(length(y))) else residual$group
    components$errors <- residual_component(levels(groups))
    terms <- c(terms, list(random_term("errors", diag(residual$scale), "diagonal", indicators(groups, levels(groups)), floored = TRUE)))
  }
  fit <- fit_dense(dense_model(y, lme4::getME(lmer, "X"), terms, residual$known * residual$scale, reml = reml))
  own_terms <- function(k) Filter(function(term) term$name == k, fit$terms)
  g_of <- function(k) function(theta) total(own_terms(k), function(term) term$parameters$g(theta[term$places]))
  linear <- by_entries(fit)
  fit$spread <- inverse_among(fit$information + linear$bend, !fit$at_bound, fit$model$unit)
  lacking <- further_variances(linear, components)
  squares <- c(dense_squares(linear), if (length(lacking)) list(wider = dense_squares(linear, lapply(lacking, `[[`, "dv"))))
  sum_of <- function(k) function(a, b) {
    terms <- Filter(function(term) term$name == k, linear$terms)
    c(with_gradient(linear, function(theta) total(terms, function(term) term$parameters$g(theta[term$places]))[a, b]),
      if (k != "errors") vapply(lacking, function(one) one$name == k && one$effect == a && a == b, TRUE))
  }
  variances <- each(names(components), function(k) {
    rho <- which(fit$model$kind == "correlation" & vapply(fit$terms, `[[`, "", "name")[fit$model$owner] == k)
    se <- ifelse(fit$at_bound[rho], NA, sqrt(diag(fit$spread)[rho]))
    rows <- stacked(list(
      covariance_entries(components[[k]], g_of(k), fit$theta, fit$model$unit, fit$spread, squares, sum_of(k)),
      if (length(rho)) with_ends(
        allowing(frame(component = components[[k]]$name, effect = own_terms(k)[[1]]$correlations, other = "", correlation = fit$theta[rho], se), correlation = 1e-3, se = 1e-2 * se),
        vapply(rho, function(j) correlation_limits(squares, c(fit$theta[j], seq_along(fit$theta) == j)), c(0, 0)), 1e-3
      )
    ))
    with_profiles(rows, fit, which(vapply(fit$terms, `[[`, "", "name")[fit$model$owner] == k))
  })
  py_falls <- fit$p %*% do.call(cbind, slopes_times(fit, cbind(fit$py)))
  random <- names(Filter(function(one) isFALSE(one$is_residual), components))
  raised <- evaluated(linear$model, terms_off_zero(linear, squares, sum_of, c(lapply(components[random], function(one) length(unique(one$level))), errors = Inf)))
  blups <- lapply(stats::setNames(nm = random), function(k) {
    one <- components[[k]]
    kernel <- if (is.function(among[[k]])) among[[k]](own_terms(k)[[1]]$rho) else among[[k]]
    found <- function(fit, what) {
      g <- tcrossprod(total(Filter(function(term) term$name == k, fit$terms), function(term) term$g), one$basis)
      sapply(seq_len(ncol(g)), function(j) predicted(fit, NULL, sweep(kernel[, one$level], 2, one$x %*% g[, j], "*"), diag(kernel) * sum(one$basis[j, ] * g[, j]))[[what]])
    }
    rho <- which(fit$model$kind == "correlation" & vapply(fit$terms, `[[`, "", "name")[fit$model$owner] == k)
    moved <- derivatives(function(theta) {
      py <- drop(fit$py - py_falls %*% (theta - fit$theta))
      at <- if (is.function(among[[k]])) among[[k]](theta[rho]) else among[[k]]
      at[, one$level] %*% (one$x * py) %*% tcrossprod(g_of(k)(theta), one$basis)
    }, fit$theta, 1e-6 * fit$model$unit)
    list(value = found(fit, "value"), errors = with_parameters(found(fit, "value"), found(raised, "errors"), moved, fit$spread, "factors" %in% one$forms), least = 1e-3 * sqrt(max(g_of(k)(fit$model$unit))) * min(diag(one$basis)))
  })
  steady <- with_nugget(fit)
  spread <- if (identical(steady$theta, fit$theta) && sum(!fit$at_bound) %in% 1:40 && length(among)) observed_spread(fit) else steady$spread
  has_field <- any(vapply(components[random], function(one) !is.null(one$places), TRUE))
  tested <- function(contrasts) {
    wald <- f_test(widened(steady, has_field), contrasts, spread, residual$has_trace && !length(gathered(fit$terms, "correlations")))
    if (has_field && length(y) <= 2000 && wald$den_df >= 10 && nrow(contrasts) < ncol(contrasts)) under_hypothesis(fit$model, contrasts, fit$theta) else wald
  }
  list(
    lmer = lmer, effects = fit$effects, loglik = fit$loglik, parameters = length(fit$theta), variances = variances, blups = blups,
    t_tests = function(contrasts) t_tests(widened(steady, has_field), contrasts, spread), f_test = tested
  )
}

# Beside a field with a nugget, F takes the covariance that REML finds under the hypothesis.
under_hypothesis <- function(model, contrasts, start) {
  null <- dense_model(model$y, model$x %*% MASS::Null(t(contrasts)), model$terms, model$known)
  null <- fit_dense(null, c(list(start), starting_points(null)))
  den_df <- length(model$y) - ncol(model$x)
  left <- stats::lm.fit(null$model$x, model$y)$residuals
  ratio <- (sum(null$py * left) / sum(evaluated(model, null$theta)$py * left) - 1) * den_df / nrow(contrasts)
  near_f(frame(df = nrow(contrasts), den_df, F = ratio, p = stats::pf(ratio, nrow(contrasts), den_df, lower.tail = FALSE)))
}

# The parameters, off zero for the terms whose `levels` are counted. The fit has each free G by its entries.
terms_off_zero <- function(fit, squares, sum_of, levels) {
  theta <- fit$theta
  for (term in Filter(function(term) term$name %in% names(levels), fit$terms)) {
    count <- levels[[term$name]]
    own <- term$places[fit$model$kind[term$places] == "variance"]
    if (length(own)) theta[own] <- off_zero(squares, rbind(fit$theta, diag(length(theta)))[, own, drop = FALSE], fit$model$unit[own], count)
    if (term$form == "entries") {
      root <- factor_off_zero(squares, function(a, b) sum_of(term$name)(a, b)[1:(1 + length(theta))], term$x * fit$py, count)
      theta[term$places] <- tcrossprod(root)[lower.tri(term$g, diag = TRUE)]
    } else if (term$form == "correlated" && has_further_variances(term)) {
      effects <- seq_len(ncol(term$x))
      theta[term$places[effects]] <- sqrt(off_zero(squares$wider, mapply(sum_of(term$name), effects, effects), term$parameters$unit[effects]^2, count))
    }
  }
  theta
}

# Where variances are the squares of parameters, the limits also allow each effect a further one.
has_further_variances <- function(term) term$form %in% c("correlated", "factors") && !length(term$rho) && ncol(term$x) <= 30 && nrow(term$x) <= 3000

further_variances <- function(fit, components) {
  terms <- Filter(function(term) has_further_variances(term) && length(components[[term$name]]$forms) == 1, fit$terms)
  unlist(recursive = FALSE, lapply(terms, function(term) {
    lapply(seq_len(ncol(term$x)), function(effect) list(name = term$name, effect = effect, dv = term$k * tcrossprod(term$x[, effect])))
  }))
}

# --- emmeans' means, and their differences. Each of `at` has values of the named `numbers`, and
# the `usual` variables that they give with the other covariates at their means.

marginal_claim <- function(table, asked, fit, data) {
  by <- need("emmeans")
  labels <- rows <- NULL
  for (at in asked$at) {
    for (k in names(at$usual)) data[[k]][] <- rep(at$usual[[k]], each = nrow(data))
    factors <- unlist(asked$factors)
    grid <- suppressMessages(emmeans::emmeans(fit$lmer, if (length(factors)) unname(factors) else "1", data = data, lmer.df = "asymptotic"))
    shown <- if (is.null(grid@misc$display)) TRUE else grid@misc$display
    own <- stats::setNames(grid@grid[shown, factors, drop = FALSE], names(factors))
    own[names(at$numbers)] <- at$numbers
    labels <- rbind(labels, own[asked$named])
    rows <- rbind(rows, grid@linfct[shown, , drop = FALSE])
  }
  places <- do.call(order, rev(unname(labels)))
  labels <- labels[places, , drop = FALSE]
  rows <- rows[places, , drop = FALSE]
  tested <- function(rows) {
    estimable <- estimability::is.estble(rows, grid@nbasis)
    fit$t_tests(rows[estimable, !is.na(grid@bhat), drop = FALSE])[ifelse(estimable, cumsum(estimable), NA), ]
  }
  renamed <- function(rows, ...) {
    new <- c(...)
    new <- c(new, stats::setNames(paste0("within.", new), paste0("within.", names(new))))
    stats::setNames(rows, ifelse(names(rows) %in% names(new), new[names(rows)], names(rows)))
  }
  if (table == "means") {
    means <- renamed(with_limits(tested(rows)), estimate = "emmean", se = "SE", lower = "lower.CL", upper = "upper.CL")
    return(claim(frame(labels, means), names(labels), by))
  }
  pairs <- utils::combn(nrow(rows), 2)
  found <- tested(rows[pairs[1, ], , drop = FALSE] - rows[pairs[2, ], , drop = FALSE])
  if (sum(!is.na(found$p)) > 1) found$p <- stats::ptukey(sqrt(2) * abs(found$t), nrow(rows), found$df, lower.tail = FALSE)
  found <- allowing_share(found, 2e-2, NULL, "p")
  found$within.p <- found$within.p + 1e-7 # the reach of ptukey()
  for (name in names(asked$texts)) labels[[name]] <- with(asked$texts[[name]], text[match(labels[[name]], value)])
  names <- do.call(paste, unname(labels))
  found <- renamed(found, se = "SE", t = "t.ratio", p = "p.value")
  claim(frame(contrast = paste(names[pairs[1, ]], "-", names[pairs[2, ]]), found), "contrast", by)
}
