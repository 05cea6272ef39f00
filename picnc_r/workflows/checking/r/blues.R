# `blues`: each trial with its genotypes random, and then fixed.

witness_blues <- function(trials, choices, paper, scales, checks) {
  keys <- list(blues = "id", variances = "component", models = c("genotypes", "spatial", "component"),
               residuals = "data_row", outliers = "data_row", fixed_effects = "effect", anova = "term",
               fixed_covariance = c("row", "column"), environments = NULL)
  fits <- lapply(trials, function(trial) {
    own <- lapply(choices, function(rows) rows[rows$trait == trial$trait & rows$env == trial$env, ])
    tables <- field_tables(trial, own, paper)
    if (is.null(choices$fixed_covariance)) tables$fixed_covariance <- NULL
    labelled(tables, trial[c("trait", "env")])
  })
  claims <- on_own_scales(claims_of(fits, lapply(keys, function(key) c("env", key)), "dense REML"), scales, list(
    blues = list(c("blue", "blup"), c("se", "se_relative")), environments = list(c("mean", "min", "max"), c("sd", "sed")),
    outliers = list(c("value", "low", "high"), NULL)
  ))
  replace(claims, "blues", list(beside_checks(claims$blues, checks, "blup")))
}

field_tables <- function(trial, choices, paper) {
  listed <- trial$plots[trial$plots$data_row %in% choices$outliers$data_row, ]
  outliers <- frame(data_row = listed$data_row, id = listed$id, value = listed$y)
  if (paper) {
    quartiles <- stats::quantile(trial$plots$y, c(0.25, 0.75))
    limits <- unname(quartiles + c(-1.5, 1.5) * diff(quartiles))
    listed <- trial$plots[trial$plots$y < limits[1] | trial$plots$y > limits[2], ]
    outliers <- if (nrow(listed)) frame(listed[c("data_row", "id")], value = listed$y, low = limits[1], high = limits[2], residual = NA)
  }
  kept <- !trial$plots$data_row %in% choices$outliers$data_row[choices$outliers$dropped]
  parts <- c("plots", "design", "blocks", "covariates", "places")
  trial[parts] <- lapply(trial[parts], function(rows) if (length(rows)) droplevels(rows[kept, , drop = FALSE]))
  field <- field_fits(trial, choices)
  means <- field_means(field)
  tables <- c(means, fixed_tables(field, means$blues, choices$fixed_effects), list(
    outliers = outliers, environments = field_quality(field, means, nrow(listed), paper),
    models = each(names(field$candidates), function(name) model_rows(field$candidates[[name]], "random", name, field$spatial)),
    variances = field$variances
  ))
  if (field$df > 0 && !field$borrows) tables$models <- stacked(list(tables$models, model_rows(field$fixed, "fixed", field$spatial, field$spatial)))
  tables
}

model_rows <- function(fit, genotypes, spatial, chosen) {
  if (isTRUE(fit$is_exact)) return(NULL)
  rows <- frame(genotypes, spatial, chosen = spatial == chosen, components(fit), loglik = fit$loglik, aic = fit$aic)
  allowing(rows, loglik = 1e-3, aic = 2e-3)
}

# The run says which terms it kept, which spatial models it tried, and whether the fit with
# genotypes fixed has variances of its own.
field_fits <- function(trial, choices) {
  y <- trial$plots$y
  tried <- choices$models[choices$models$genotypes == "random", ]
  if (!nrow(tried)) tried <- frame(spatial = "none", component = "residual") # a constant trait
  factors <- c(trial$blocks, trial$design)
  random <- factors[names(factors) %in% tried$component]
  unlinked <- names(Filter(function(levels) !is_linked(trial$plots$id, levels), trial$design))
  design <- finest(trial$design[!names(trial$design) %in% c(names(random), unlinked)])
  slopes <- Filter(function(x) diff(range(x)) > 0, as.list(trial$covariates))
  if (!all(choices$environments$adjusted)) slopes <- slopes[names(slopes) %in% choices$fixed_effects$term]
  genotypes <- sort(unique(trial$plots$id), method = "radix")
  leading <- indicators(trial$plots$id, genotypes)
  colnames(leading) <- paste(trial$id_column, genotypes)
  of_genotypes <- fixed_design(leading, trial$id_column, design, slopes)
  of_mean <- fixed_design(cbind(mean = 1 + 0 * y), "mean", design, slopes)
  terms <- function(spatial, names) {
    levels <- c(stats::setNames(list(trial$plots$id), trial$id_column), random)
    names <- intersect(names(levels), names)
    c(
      lapply(names, function(name) random_term(name, same_level(levels[[name]]), levels = levels[[name]])),
      if (spatial != "none") list(ar1_field("residual", trial$places, floored = TRUE, is_field = TRUE)),
      if (spatial != "ar1") list(random_term(if (spatial == "none") "residual" else "nugget", diag(length(y)), floored = TRUE))
    )
  }
  candidates <- split(tried$component, factor(tried$spatial, unique(tried$spatial)))
  candidates <- Map(function(spatial, names) fit_or_exact(y, of_mean$x, terms(spatial, names)), names(candidates), candidates)
  rise <- 2 * (candidates[[length(candidates)]]$loglik - candidates[[1]]$loglik)
  added <- length(candidates[[length(candidates)]]$theta) - length(candidates[[1]]$theta)
  spatial <- names(candidates)[if (added && rise > stats::qchisq(0.99, added)) length(candidates) else 1]
  fit <- candidates[[spatial]]

  missed <- 0 * y
  for (term in Filter(function(term) term$name %in% unlinked, fit$terms)) {
    effects <- level_effects(fit, term, unique(term$levels))
    place <- match(term$levels, unique(term$levels))
    y <- y - effects$value[place]
    missed <- missed + about_the_mean(effects$errors)[place]
  }
  names <- setdiff(tried$component[tried$spatial == spatial], c(trial$id_column, unlinked))
  others <- terms(spatial, names)
  borrows <- !any(choices$models$genotypes == "fixed") && (length(others) > 1 || spatial != "none")
  fixed <- if (borrows) {
    own <- which(vapply(fit$terms, function(term) !term$name %in% c(trial$id_column, unlinked), TRUE)[fit$model$owner])
    borrowed <- at_parameters(dense_model(y, of_genotypes$x, others, squares = fit$model$squares), fit$theta[own], fit$spread[own, own, drop = FALSE])
    replace(borrowed, "at_bound", list(fit$at_bound[own]))
  } else {
    fit_or_exact(y, of_genotypes$x, others)
  }
  df <- length(y) - ncol(of_genotypes$x)
  known <- if (df == 0) NA else 1 - isTRUE(fixed$is_exact)
  variances <- components(fixed)
  source <- if (borrows) fit else fixed
  places <- match(variances$component, components(source)$component)
  ends <- if (isTRUE(known > 0)) parameter_limits(source, dense_squares(source))[, places, drop = FALSE]
  variances <- with_ends(variances, if (is.null(ends)) matrix(known, 2, nrow(variances)) else ends, variances$within.variance)
  if (!is.null(ends)) variances <- with_profiles(variances, source, places)
  variances[c("variance", "se")] <- variances[c("variance", "se")] * known
  c(trial, list(genotypes = genotypes, of_genotypes = of_genotypes, of_mean = of_mean, candidates = candidates, spatial = spatial,
                random = fit, fixed = fixed, steady = if (borrows) fixed else with_nugget(fixed), borrows = borrows, df = df,
                known = known, variances = variances, missed = missed))
}

# Where nothing is left for the error, the estimates are those of least squares.
fit_or_exact <- function(y, x, terms) {
  if (sum(stats::lm.fit(x, y)$residuals^2) > 1e-20 * sum(y^2)) return(fit_dense(dense_model(y, x, terms)))
  plain <- dense_model(y, x, list(random_term("residual", diag(length(y)))), squares = 1 + 0 * y)
  c(at_parameters(plain, 1, matrix(0)), is_exact = TRUE)
}

is_linked <- function(genotype, level) {
  x <- cbind(indicators(genotype), indicators(level))
  qr(x)$rank == ncol(x) - 1
}

# Blocks within replicates already hold the replicates' effects.
finest <- function(design) {
  design <- as.list(design)
  for (name in names(design)) {
    holds <- function(other) !anyDuplicated(unique(frame(other, design[[name]]))[[1]])
    if (any(vapply(design[names(design) != name], holds, TRUE))) design[[name]] <- NULL
  }
  Filter(function(levels) nlevels(levels) > 1, design)
}

# `average` has the weights that give the mean of each design factor's effects.
fixed_design <- function(leading, first, design, slopes) {
  parts <- c(
    stats::setNames(list(leading), first),
    Map(function(name, values) {
      structure(indicators(values, levels(values)[-1]), dimnames = list(NULL, paste(name, levels(values)[-1])))
    }, names(design), design),
    Map(function(name, values) structure(cbind(values - mean(values)), dimnames = list(NULL, name)), names(slopes), slopes)
  )
  whole <- do.call(cbind, parts)
  x <- full_rank(whole)
  place <- match(colnames(x), colnames(whole))
  term <- rep(names(parts), vapply(parts, ncol, 0))[place]
  average <- vapply(term, function(name) if (name %in% names(design)) 1 / nlevels(design[[name]]) else 0, 0)
  list(x = x, term = term, average = average, parts = parts)
}

level_effects <- function(fit, term, levels) {
  predicted(fit, NULL, term$own * t(indicators(term$levels, levels)), diag(term$own, length(levels)))
}

# These rows of weights on the fixed effects, each plus the mean of a smooth field over the plots.
# Their errors are those of the `steady` fit.
beside_the_field <- function(fit, rows, spatial, steady = fit, with_field = rep(TRUE, nrow(rows))) {
  field <- Find(function(term) isTRUE(term$is_field), fit$terms)
  if (spatial != "ar1-nugget" || is.null(field)) return(predicted(fit, rows, NULL, matrix(0, nrow(rows), nrow(rows))))
  at <- function(fit) {
    trend <- with(Find(function(term) isTRUE(term$is_field), fit$terms), own * k)
    predicted(fit, rows, with_field %o% colMeans(trend), tcrossprod(with_field) * mean(trend))
  }
  # The errors of the variances add to those of the estimates (Kackar and Harville 1984).
  slopes <- do.call(cbind, derivatives(function(theta) at(evaluated(fit$model, theta))$value, steady$theta, 5e-7 * fit$model$unit))
  list(value = at(fit)$value, errors = at(steady)$errors + 2 * slopes %*% tcrossprod(steady$spread, slopes))
}

independent_errors <- function(fit) {
  last <- fit$terms[[length(fit$terms)]]
  if (isTRUE(last$is_field)) 0 * fit$py else last$own * fit$py
}

field_means <- function(field) {
  count <- length(field$genotypes)
  genotype <- match(field$plots$id, field$genotypes)
  y <- field$plots$y
  rows <- sweep(diag(ncol(field$of_genotypes$x))[seq_len(count), , drop = FALSE], 2, field$of_genotypes$average, "+")
  blues <- beside_the_field(field$fixed, rows, field$spatial, field$steady)
  missed <- c(tapply(field$missed, genotype, mean))
  errors <- diag(blues$errors) + missed
  relative <- if (count > 1) (about_the_mean(blues$errors) + missed) / (1 - 1 / count) else errors
  fit <- field$random
  level <- beside_the_field(fit, rbind(replace(field$of_mean$average, 1, 1)), field$spatial)$value
  genetic <- Find(function(term) term$name == field$id_column, fit$terms)
  left <- independent_errors(fit)
  if (is.null(genetic)) {
    blup <- level + c(tapply(left, genotype, mean))
    reliability <- NA_real_
    left <- 0
  } else {
    effects <- level_effects(fit, genetic, field$genotypes)
    blup <- level + effects$value
    reliability <- if (genetic$own > 0) pmax(1 - about_the_mean(effects$errors) / (genetic$own * (1 - 1 / count)), 0) else 0
  }
  near <- 1e-3 * stats::sd(y) + 1e-12 * max(abs(y))
  means <- frame(id = field$genotypes, blue = blues$value, se = sqrt(errors) * field$known, n_plots = tabulate(genotype),
                 blup, reliability, se_relative = sqrt(relative) * field$known)
  precision <- diag(fit$p)
  last <- field$fixed$terms[[length(field$fixed$terms)]]
  residuals <- frame(
    field$plots[c("data_row", "id")], value = y, field_effect = y - blup[genotype] - left,
    residual = fit$py / sqrt(ifelse(precision > 1e-4 * max(precision) & !isTRUE(fit$is_exact), precision, NA)),
    fitted = y - drop(last$own * last$k %*% field$fixed$py)
  )
  if (length(field$places)) residuals <- frame(residuals, field$places)
  list(
    blues = allowing(allowing_share(means, 2e-3, c("se", "se_relative")), blue = near, blup = near, reliability = 2e-3),
    residuals = allowing(residuals, field_effect = near, fitted = near, residual = 5e-3)
  )
}

field_quality <- function(field, means, outliers, paper) {
  blues <- means$blues
  genetic <- components(field$random)
  genetic <- genetic[match(field$id_column, genetic$component), ]
  residual <- field$variances[field$variances$component %in% c("residual", "nugget"), ]
  error <- mean((if (paper) blues$se else blues$se_relative)^2)
  spread <- stats::var(blues$blue)
  row <- frame(
    genotypes = nrow(blues), plots = nrow(field$plots), outliers, mean = mean(blues$blue), sd = sqrt(spread),
    min = min(blues$blue), max = max(blues$blue), df = field$df, residual_variance = sum(residual$variance),
    repeatability = if (isTRUE(spread > 1e-20)) max(1 - error / spread, 0) else NA, genetic_variance = genetic$variance,
    sed = if (nrow(blues) > 1) sqrt(2 * mean(blues$se_relative^2)) else NA, heritability = mean(blues$reliability), spatial = field$spatial
  )
  near <- blues$within.blue[1]
  allowing(allowing_share(row, 2e-3, "sed"), mean = near, sd = near, min = near, max = near, repeatability = 2e-3, heritability = 2e-3,
           genetic_variance = genetic$within.variance, residual_variance = sum(residual$within.variance))
}

fixed_tables <- function(field, blues, stated) {
  fit <- field$steady
  design <- field$of_genotypes
  is_genotype <- design$term == field$id_column
  unit <- diag(length(is_genotype))
  found <- beside_the_field(field$fixed, unit + is_genotype %o% design$average, field$spatial, fit, is_genotype)
  errors <- found$errors * field$known
  diag(errors)[is_genotype] <- blues$se^2
  rows <- frame(effect = colnames(design$x), term = design$term, estimate = found$value, se = sqrt(diag(errors)), df = field$df, t = NA_real_, p = NA_real_)
  rows <- allowing(allowing_share(rows, 2e-3, "se"), estimate = pmax(blues$within.blue[1] * is_genotype, 3e-3 * rows$se, 1e-9 * max(abs(fit$model$y)), na.rm = TRUE))
  tables <- list(fixed_effects = rows, fixed_covariance = covariance_rows(errors))
  if (!isTRUE(field$known > 0)) return(tables)
  spread <- if (field$borrows || field$spatial != "none") fit$spread else usual_spread(fit)
  fit <- widened(fit, field$spatial == "ar1-nugget")
  tables$anova <- each(names(design$parts), function(name) {
    others <- do.call(cbind, c(list(1 + 0 * fit$py), design$parts[names(design$parts) != name]))
    own <- unit[design$term == name, , drop = FALSE]
    if (name == field$id_column) own <- sweep(own[-1, , drop = FALSE], 2, own[1, ])
    if (!nrow(own) || qr(others)$rank == ncol(unit)) return(NULL)
    test <- f_test(fit, own, spread)
    # Without a term, the columns that it had aliased count again.
    if (sum(vapply(design$parts, ncol, 0)) > ncol(unit) || test$df > 100) {
      test$df <- ncol(unit) - qr(others)$rank
      reduced <- evaluated(replace(fit$model, "x", list(full_rank(others))), fit$theta)
      test$F <- sum((reduced$py - fit$py) * (fit$model$y - mean(fit$model$y))) / test$df
    }
    of_genotypes <- Find(function(term) term$name == name, field$random$terms)
    has_few_blocks <- field$spatial == "none" && length(fit$terms) > 1 && field$df < 40
    if (name == field$id_column && (field$spatial == "ar1-nugget" || has_few_blocks) && !is.null(of_genotypes)) {
      # Beside a trend, or a small trial's blocks, the covariance is as if the genotypes were noise, and its scale is estimated anew.
      theta <- unlist(lapply(fit$terms, function(own) with(Find(function(term) term$name == own$name, field$random$terms), c(own, rho))))
      theta[length(theta)] <- theta[length(theta)] + of_genotypes$own
      squares <- function(x) sum(evaluated(replace(fit$model, "x", list(x)), theta)$py * (fit$model$y - mean(fit$model$y)))
      test$den_df <- field$df
      test$F <- (squares(full_rank(others)) / squares(fit$model$x) - 1) * field$df / test$df
    }
    test$p <- stats::pf(test$F, test$df, test$den_df, lower.tail = FALSE)
    frame(term = name, near_f(test))
  })
  tables$fixed_effects <- with_t_tests(rows, fit, rows$effect %in% stated$effect[stated$t], spread)
  tables
}
