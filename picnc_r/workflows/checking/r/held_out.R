# Records that a fit did not see: the folds of `gblup` and `prioritize`, and the schemes of `met`.

# An environment without training records is predicted as an average one.
held_out <- function(fit, test) {
  records <- fit$trial$records[test, ]
  env <- match(records$env, fit$envs)
  within <- indicators(env, seq_along(fit$envs))
  within[is.na(env), ] <- 1 / length(fit$envs)
  found <- drop(cbind(within, fit$trial$slopes[test, , drop = FALSE])[, fit$kept, drop = FALSE] %*% fit$effects)
  for (term in genetic_terms(fit)) {
    if (!is.null(fit$whole)) {
      own <- seq_along(fit$whole$fits) == fit$place
      across <- with_all_records(fit$whole$terms[[joint_key(term, fit$place)]], own, term_groups(fit, term)[records$env])$g
      found <- found + drop((term$genetic$among[records$who, fit$whole$records$who, drop = FALSE] * across) %*% fit$py)
      next
    }
    across <- (within %*% term$g)[, match(fit$records$env, fit$envs), drop = FALSE]
    if (!is_shared(term)) across[is.na(env), ] <- 0
    if (term$form == "grouped") {
      groups <- Find(function(given) given$name == term$name, fit$given)$groups
      across <- term$own * outer(groups[records$env], groups[fit$records$env], "==")
    }
    found <- found + drop((term$genetic$among[records$who, fit$records$who, drop = FALSE] * across) %*% fit$py)
  }
  found
}

# A model that predicts one value for all has an accuracy of 0.
accuracy_of <- function(observed, predicted) {
  if (length(observed) < 3 || !stats::var(observed) > 0) return(NA_real_)
  if (stats::var(predicted) > 1e-14 * stats::var(observed)) stats::cor(observed, predicted) else 0
}

# Each level left out within its panel, and each panel predicted from each other one.
column_folds <- function(trial, study) {
  records <- trial$records
  genotype <- study$same_genotype[records$who]
  fold <- function(validation, level, train, test) {
    list(validation = validation, level = level, train = train & !genotype %in% genotype[test], test = test)
  }
  panels <- unique(records$panel)
  unlist(recursive = FALSE, lapply(panels, function(panel) {
    inside <- records$panel == panel
    levels <- if (length(unique(records$fold[inside])) > 1) setdiff(records$fold[inside], "")
    validation <- paste0("leave one ", study$fold, " out", if (panel != "") paste(" in", panel))
    c(
      lapply(levels, function(level) fold(validation, level, inside & records$fold != level, inside & records$fold == level)),
      lapply(setdiff(panels, panel), function(other) fold(paste(panel, "to", other), other, inside, records$panel == other))
    )
  }))
}

# `large` has the large effects that the search found in each fold.
fold_fits <- function(trial, effects, folds, study, large = NULL) {
  lapply(folds, function(fold) {
    fit <- beside_others(fit_trial(trial, with_large(effects, study, large[[paste(fold$validation, fold$level)]]), fold$train))
    c(fold, list(
      observed = trial$records$y[fold$test], predicted = held_out(fit, fold$test), near = 3 * nearness(fit),
      variances = trial_variances(fit), is_zero = all(fit$at_bound[seq_along(fit$given)])
    ))
  })
}

gathered <- function(items, name) unlist(lapply(items, `[[`, name), use.names = FALSE)

fold_accuracy <- function(folds) {
  each(split(folds, gathered(folds, "validation")), function(own) {
    within <- vapply(own, function(fold) accuracy_of(fold$observed, fold$predicted), 0)
    rows <- frame(validation = own[[1]]$validation, n = length(gathered(own, "observed")),
                  r = accuracy_of(gathered(own, "observed"), gathered(own, "predicted")), r_within = mean(within, na.rm = TRUE))
    allowing(rows, r = 2e-3, r_within = 2e-3)
  })
}

# The first shuffles are fitted again. The p values count the accuracies that the run gives for all.
weighting_tables <- function(trial, effects, study, analysis) {
  folds <- column_folds(trial, study)
  shuffles <- analysis$shuffles
  tried <- function(weights, percentile, permutation = 0, kernel = NULL) {
    fits <- fold_fits(trial, c(effects, if (!is.null(kernel)) list(effect("weighted", kernel))), folds, study)
    rows <- frame(weights, percentile, permutation, markers = c(kernel$markers, 0)[1], fold_accuracy(fits))
    list(rows = rows, fits = fits, weights = weights, model = if (!permutation && !is.na(percentile)) sprintf("percentile %g", percentile))
  }
  papers <- c(list(tried("none", NA)), unlist(recursive = FALSE, lapply(study$weightings, function(one) {
    lapply(one$percentiles, function(percentile) {
      tried(one$name, if (one$name == "equal") NA else percentile, one$permutation, weighted_kernel(study, one$weights, percentile))
    })
  })))
  learned <- Map(function(one, large) {
    more <- symmetric_effects(learned_kernels(study, one$weights), trial)
    list(fits = fold_fits(trial, c(effects, more), folds, study, large), weights = one$name, model = "learned")
  }, Filter(function(one) one$name != "equal" && !one$permutation, study$weightings), analysis$large$folds)
  rivals <- Filter(function(one) !is.null(one$model), c(learned, papers))
  rows <- each(papers, `[[`, "rows")
  real <- rows[rows$permutation == 0, ]
  tests <- each(seq_len(nrow(real)), function(k) {
    all <- shuffles[shuffles$validation == real$validation[k], ]
    own <- all[all$weights == real$weights[k] & all$percentile %in% real$percentile[k], ]
    if (!nrow(own)) return(frame(p = NA_real_))
    share <- function(null, r, tie = 1e-6) (1 + sum(null >= r - tie)) / (1 + length(null))
    nulls <- list(p = own$r, p_adjusted = tapply(all$r, all$permutation, max), p_within = own$r_within)
    r <- c(real$r[k], real$r[k], real$r_within[k])
    # A shuffle within the tolerance of r may fall on either side of it.
    reach <- Map(function(null, r) share(null, r, 2e-4) - share(null, r, -2e-4) + 1e-9, nulls, r)
    do.call(allowing, c(list(frame(Map(share, nulls, r), r_shuffled = mean(own$r))), reach))
  })
  tests[setdiff(c("p_adjusted", "p_within", "r_shuffled"), names(tests))] <- NA_real_
  list(accuracy = frame(real, tests), permutations = rows[rows$permutation > 0, ], gains = gains(trial, study, papers[[1]]$fits, rivals))
}

# Each rival's gain in r, pooled and within folds: as it is, and then in Rubin's (1981) bootstrap.
gains <- function(trial, study, plain, rivals) {
  set.seed(1)
  weights <- cbind(1, matrix(stats::rexp(2000 * length(study$ids)), length(study$ids)))
  resampled <- function(folds) {
    who <- unlist(lapply(folds, function(fold) trial$records$who[fold$test]))
    w <- proportions(weights[who, , drop = FALSE], 2)
    centre <- function(x) outer(x, colSums(w * x), "-")
    x <- centre(gathered(folds, "predicted"))
    y <- centre(gathered(folds, "observed"))
    if (sum(x[, 1]^2) <= 1e-14 * sum(y[, 1]^2)) 0 * w[1, ] else colSums(w * x * y) / sqrt(colSums(w * x^2) * colSums(w * y^2))
  }
  both <- function(folds) {
    scored <- Filter(function(fold) !is.na(accuracy_of(fold$observed, fold$predicted)), folds)
    cbind(resampled(folds), total(scored, function(fold) resampled(list(fold))) / length(scored))
  }
  validations <- gathered(plain, "validation")
  unlist(recursive = FALSE, lapply(unique(validations), function(validation) {
    own <- validations == validation
    base <- both(plain[own])
    lapply(rivals, function(one) {
      draws <- both(one$fits[own]) - base
      if (sum(own) > 1) draws[-1, ] <- sqrt(2) * draws[-1, ] # folds that train each other
      list(about = frame(validation, one[c("weights", "model")]), draws = draws)
    })
  }))
}

# Those of each analysis, and their mean where there are several.
gain_tables <- function(found) {
  all <- unlist(recursive = FALSE, lapply(found, function(one) lapply(one$gains, c, list(labels = one$labels))))
  alike <- split(as.list(all), vapply(all, function(one) paste(one$about, collapse = "\t"), ""))
  means <- lapply(Filter(function(own) length(own) > 1, alike), function(own) {
    list(about = own[[1]]$about, draws = total(own, function(one) one$draws) / length(own), labels = lapply(own[[1]]$labels, function(label) "(all)"))
  })
  lapply(unname(c(all, means)), function(one) {
    se <- apply(one$draws[-1, ], 2, stats::sd)
    row <- frame(one$about, gain = one$draws[1, 1], se = se[1], gain_within = one$draws[1, 2], se_within = se[2])
    labelled(list(gains = allowing(row, gain = 3e-3, gain_within = 3e-3, se = 0.25 * se[1] + 1e-3, se_within = 0.25 * se[2] + 1e-3)), one$labels)
  })
}

# --- The schemes of `met`. The run says which records each fold predicts.

scheme_folds <- function(trial, study, stated) {
  records <- trial$records
  genotype <- study$same_genotype[records$who]
  record <- match(paste(match(stated$id, study$ids), match(stated$env, trial$envs)), paste(records$who, records$env))
  by <- paste(stated$scheme, stated[["repeat"]], stated$fold)
  members <- split(genotype[record], by)
  lapply(split(seq_along(record), paste(by, ifelse(stated$scheme == "cv00", stated$env, ""))), function(at) {
    test <- record[at]
    of_genotypes <- genotype %in% members[[by[at[1]]]]
    of_envs <- records$env %in% records$env[test]
    hidden <- switch(stated$scheme[at[1]], cv1 = of_genotypes, cv0 = of_envs, cv00 = of_genotypes | of_envs,
                     paste(genotype, records$env) %in% paste(genotype, records$env)[test])
    list(at = at, test = test, train = !hidden)
  })
}

# `models` has the effects of each mixed model. The predictions of `trees` are the run's own.
validation_tables <- function(trial, models, study, stated, trees) {
  folds <- scheme_folds(trial, study, stated)
  place <- order(gathered(folds, "at"))
  record <- gathered(folds, "test")[place]
  hidden <- frame(stated[c("scheme", "repeat", "fold", "id", "env")], observed = trial$records$y[record])
  plain <- fit_trial(trial, models$gblup)
  for (name in setdiff(study$models, names(trees))) {
    hidden[[name]] <- unlist(lapply(folds, function(fold) held_out(beside_others(fit_structure(trial, models[[name]], study, fold$train)), fold$test)))[place]
    hidden[[paste0("within.", name)]] <- nearness(plain) * if (study$gxe == "cs") 3 else 30
  }
  predictions <- as.matrix(frame(c(hidden, trees)[study$models]))
  # Trials like this one show how far the errors by influence fall short.
  theta <- pmax(plain$theta, 1e-6 * mean(plain$model$squares))
  v <- solve(evaluated(plain$model, theta)$inverse)
  trials <- simulated(v, 400)
  again <- do.call(rbind, lapply(folds, function(fold) {
    inverse <- solve(v[fold$train, fold$train])
    x <- full_rank(plain$model$x[fold$train, , drop = FALSE])
    projection <- inverse - inverse %*% x %*% solve(crossprod(x, inverse %*% x), crossprod(x, inverse))
    py <- 0 * trials
    py[fold$train, ] <- projection %*% trials[fold$train, ]
    # Each trial has its own variances, by one step of scoring.
    images <- slopes_times(plain, py)
    scores <- scale(vapply(images, function(image) colSums(py * image) / 2, trials[1, ]), scale = FALSE)
    variances <- pmax(theta + MASS::ginv(scores, 1e-6) * nrow(scores), 0)
    total(seq_along(images), function(k) sweep(images[[k]][fold$test, , drop = FALSE], 2, variances[k, ], "*"))
  }))[place, ]
  about <- frame(hidden, genotype = study$same_genotype[trial$records$who[record]])
  if (!study$within_folds) about$fold <- 0
  schemes <- lapply(split(seq_along(record), hidden$scheme), function(at) {
    real <- correlations(about[at, ], cbind(hidden$observed[at]), predictions[at, , drop = FALSE])
    at <- at[about$env[at] %in% names(real)]
    scheme_tables(about[at, ], real, correlations(about[at, ], trials[record[at], ], again[at, ]), study$models, if (study$gxe == "cs") 2e-3 else 1e-2)
  })
  c(list(held_out = hidden), lapply(stats::setNames(nm = names(schemes[[1]])), function(name) each(schemes, `[[`, name)))
}

simulated <- function(v, count) {
  set.seed(1)
  crossprod(chol(v), matrix(stats::rnorm(nrow(v) * count), nrow(v)))
}

# For their mean, and each environment that can be scored: r, and each genotype's influence on it.
correlations <- function(about, observed, predicted) {
  genotypes <- unique(about$genotype)
  mean_of <- function(found) lapply(c(r = "r", influence = "influence"), function(name) total(found, function(one) one[[name]]) / length(found))
  envs <- Filter(length, lapply(split(seq_len(nrow(about)), about$env), function(own) {
    repeats <- Filter(length, lapply(split(own, about[["repeat"]][own]), function(at) {
      at <- at[stats::ave(at, about$fold[at], FUN = length) > 1]
      fold <- as.character(about$fold[at])
      if (length(at) - length(unique(fold)) < 4) return(NULL)
      standardised <- function(values) {
        x <- values[at, , drop = FALSE]
        size <- sqrt(colSums(x^2))
        x <- x - (rowsum(x, fold) / c(rowsum(1 + 0 * at, fold)))[fold, , drop = FALSE]
        sweep(x, 2, ifelse(sqrt(colSums(x^2)) > 1e-12 * size, sqrt(colSums(x^2)), Inf), "/")
      }
      b <- standardised(predicted)
      a <- matrix(standardised(observed), nrow(b), ncol(b))
      r <- colSums(a * b)
      if (any(a != 0)) list(r = r, influence = crossprod(indicators(about$genotype[at], genotypes), a * b - sweep(a^2 + b^2, 2, r / 2, "*")))
    }))
    if (length(repeats)) mean_of(repeats)
  }))
  c(list(mean = mean_of(envs)), envs)
}

scheme_tables <- function(about, real, simulated, models, near) {
  pairs <- if (length(models) > 1) utils::combn(length(models), 2) else matrix(0, 2, 0)
  unit <- diag(length(models))
  rows <- each(seq_along(real), function(k) {
    contrasts <- cbind(unit, unit[, pairs[1, ], drop = FALSE] - unit[, pairs[2, ], drop = FALSE])
    spread <- stats::var(simulated[[k]]$r)
    variance <- colSums((real[[k]]$influence %*% contrasts)^2) * spread / mean(colSums(simulated[[k]]$influence^2))
    variance <- ifelse(seq_along(variance) <= length(models), pmax(variance, spread), variance + stats::var(simulated$mean$r)^2)
    frame(scheme = about$scheme[1], model = models[c(seq_along(models), pairs[1, ])], versus = models[c(rep(NA, length(models)), pairs[2, ])],
          env = names(real)[k], r = drop(real[[k]]$r %*% contrasts), se = sqrt(variance), is_mean = k == 1)
  })
  # Both sides simulate, and the run's 100 trials leave its errors uncertain by 7%.
  rows <- allowing(rows, r = near, se = 0.4 * rows$se + near, difference = near)
  rows$n <- c(table(about$env))[rows$env] / length(unique(about[["repeat"]]))
  single <- is.na(rows$versus)
  list(
    accuracy = rows[single & !rows$is_mean, ],
    mean_accuracy = frame(rows, environments = length(real) - 1)[single & rows$is_mean, ],
    differences = allowing(frame(rows, difference = rows$r, low = rows$r - 1.96 * rows$se, high = rows$r + 1.96 * rows$se),
                           low = 2 * rows$within.se, high = 2 * rows$within.se)[!single, ]
  )
}
