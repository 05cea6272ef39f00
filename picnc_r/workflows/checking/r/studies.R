# `gblup`, `prioritize` and `met`: the tables of each, and what `met` says of its environments.

witness_study <- function(command, study, analyses, choices, scales, checks) {
  study <- with_kernels(study)
  own_choices <- function(labels) {
    lapply(choices, function(rows) rows[Reduce(`&`, Map(`==`, rows[intersect(names(labels), names(rows))], labels[intersect(names(labels), names(rows))]), rep(TRUE, nrow(rows))), ])
  }
  fits <- lapply(analyses, function(analysis) {
    stated <- own_choices(analysis$labels)
    trial <- trial_of(analysis$rows, analysis$covariates, study, analysis$markers)
    if (study$levels_errors && study$gxe %in% c("cs", "auto")) trial <- levelled(trial)
    effects <- symmetric_effects(study$kernels, trial)
    # A learned term is left out where the records cannot tell it from the others.
    effects <- Filter(function(term) !term$source %in% study$learned || term$name %in% stated$variances$component, effects)
    effects <- c(effects, seasonal_effects(effects[[1]], trial, stated$variances$component))
    fit_structure(c(trial, list(effects = effects)), with_large(effects, study, analysis$large$whole), study)
  })
  group_of <- vapply(analyses, function(analysis) c(analysis$labels$group, "")[1], "")
  for (own in if (study$joint) split(seq_along(fits), group_of)) {
    whole <- fit_jointly(fits[own])
    for (k in seq_along(own)) {
      fits[[own[k]]] <- trait_part(whole, k)
      fits[[own[k]]]$trial$others <- lapply(whole$fits[-k], `[[`, "trial")
    }
    traits <- vapply(analyses[own], function(analysis) analysis$labels$trait, "")
    if (length(own) > 1) fits[[own[1]]]$correlations <- trait_correlations(whole, traits)
  }
  found <- Map(analysis = analyses, fit = fits, function(analysis, fit) {
    stated <- own_choices(analysis$labels)
    trial <- fit$trial
    effects <- trial$effects
    fit$marked <- marked_kernel(fit, study)
    if (analysis$averaged) fit$curve <- apportioned(heritability_curve(fit), fit)
    tables <- c(model_tables(fit, study, stated), switch(command,
      gblup = gblup_tables(fit, effects, study, analysis),
      prioritize = weighting_tables(trial, effects, study, analysis),
      met = met_tables(fit, effects, study, stated, analysis)
    ), list(trait_correlations = fit$correlations))
    if (command == "gblup") tables$heritability <- with_interval(tables$heritability, if (study$joint && is_uncertain(fit)) heritability_curve(fit)$interval else fit$curve$interval)
    if (!is.null(stated$marker_effects)) tables$marker_effects <- marker_effects(fit, study)
    if (NROW(stated$loci)) tables$loci <- locus_rows(single_effects(trial, effects, study), study, stated$loci)
    if (NROW(stated$crosses)) tables <- c(tables, cross_tables(fit, study, stated, analysis$sign))
    list(tables = labelled(tables[names(tables) != "gains"], analysis$labels), gains = tables$gains, fit = if (length(study$index)) fit, labels = analysis$labels)
  })
  groups <- if (length(study$index)) split(found, group_of)
  indices <- lapply(groups, function(own) {
    fits <- stats::setNames(lapply(own, `[[`, "fit"), vapply(own, function(one) one$labels$trait, ""))
    group <- own[[1]]$labels[names(own[[1]]$labels) == "group"]
    if (all(names(study$index) %in% names(fits))) labelled(index_tables(fits, study, own_choices(group)), group)
  })
  crosses <- c("parent1", "parent2")
  of_weights <- c("validation", "weights", "percentile")
  keys <- list(
    variances = "component", uncorrected_qgg = "component", heritability = "parameter", tests = "term", anova = "term",
    models = c("model", "component"), fixed_effects = "effect", fixed_covariance = c("row", "column"),
    residuals = c("id", "env"), predictions = c("id", "env"), hybrids = "id", contributions = "id", trait_correlations = c("trait1", "trait2", "component"), index = "id", winners = c("env", "id"),
    marker_effects = c("marker", "chrom", "pos", "ref", "alt"), crosses = crosses, cross_index = crosses, shortlist = crosses,
    combining_abilities = "parent", folds = c("fold", "component"), environments = "env", loadings = "env",
    env_correlations = c("env1", "env2"), genetic_correlations = c("env1", "env2"), symmetry = "alike_in", gxe_models = "gxe",
    held_out = c("scheme", "repeat", "fold", "id", "env"), accuracy = c(of_weights, "scheme", "model", "env"),
    mean_accuracy = c("scheme", "model"), differences = c("scheme", "model", "versus", "env"), permutations = c(of_weights, "permutation"),
    gains = c("validation", "weights", "model"), loci = c("locus", "marker", "chrom", "pos", "ref", "alt")
  )
  claims <- claims_of(c(lapply(found, `[[`, "tables"), unname(indices), gain_tables(found)), keys, "dense REML", partial = "permutations")
  if (study$joint) claims$trait_correlations$keys <- setdiff(claims$trait_correlations$keys, "trait")
  returning <- c("predictions", "hybrids", "winners", "index", "crosses", "cross_index", "shortlist")
  claims <- on_own_scales(claims, scales, sapply(returning, function(table) list(c("predicted", "observed", "held_out", "usefulness"), "se"), simplify = FALSE))
  ranking <- if (command == "met") "hybrids" else "predictions"
  replace(claims, ranking, list(beside_checks(claims[[ranking]], checks, "predicted")))
}

with_kernels <- function(study) {
  study$additive <- additive <- additive_kernel(study)
  study$components <- principal_components(additive, study$pcs, length(study$ids))
  learned <- if (!is.null(study$weights) && is.null(study$percentile)) learned_kernels(study, study$weights)
  study$learned <- names(learned)
  study$kernels <- Filter(length, c(list(
    additive = if (study$kernel == "additive") additive,
    gaussian = if (study$kernel == "gaussian") gaussian_kernel(additive, study$bandwidth),
    dominance = if (study$dominance) dominance_kernel(study, additive),
    weighted = if (!is.null(study$weights) && is.null(learned)) weighted_kernel(study, study$weights, study$percentile)
  ), learned, list(line = if (study$line || is.null(additive)) line_kernel(study))))
  study
}

# In a small trial the likelihood bounds the whole genetic share, which is the last row. It moves in steps.
with_interval <- function(rows, interval) {
  if (!is.null(interval)) rows[nrow(rows), c("lower", "upper", "within.lower", "within.upper")] <- c(interval$ends, interval$near)
  rows
}

gblup_tables <- function(fit, effects, study, analysis) {
  rows <- subject_values(fit, study)
  rows[c("observed", "predicted")] <- cell_predictions(fit, study$ids)[c("observed", "predicted")]
  rows <- with_rank(rows, analysis$sign * rows$predicted, nearness(fit))
  if (is.null(study$fold)) return(list(predictions = rows))
  folds <- fold_fits(fit$trial, effects, column_folds(fit$trial, study), study, analysis$large$folds[[1]])
  rows[c("fold", "held_out", "within.held_out")] <- list(NA_character_, NA_real_, max(gathered(folds, "near")))
  for (fold in folds) rows[fit$records$who[fold$test], c("fold", "held_out")] <- fold[c("level", "predicted")]
  list(
    predictions = rows, accuracy = frame(fold_accuracy(folds), folds = length(folds), folds_at_boundary = sum(gathered(folds, "is_zero"))),
    folds = each(folds, function(fold) {
      rows <- frame(fold = fold$level, fold$variances, converged = TRUE)
      allowing(rows, variance = 5 * rows$within.variance, se = 3 * rows$within.se)
    })
  )
}

met_tables <- function(fit, effects, study, stated, analysis) {
  cells <- cell_predictions(fit, study$ids)
  steady <- cell_predictions(steadied(fit), study$ids)
  cells$se <- sqrt(steady$se^2 + (steady$predicted - cells$predicted)^2)
  hybrids <- frame(subject_values(fit, study), environments = tabulate(fit$records$who, length(study$ids)), stability = stability(fit, length(study$ids)))
  grown <- cells[!is.na(cells$observed), ]
  ranked <- each(split(grown, grown$env), function(own) with_rank(own, analysis$sign * own$predicted, nearness(fit)))
  tables <- c(environment_tables(fit), list(
    predictions = cells, gxe_models = fit$compared, environments = each_environment(fit),
    hybrids = with_rank(allowing(hybrids, stability = 3 * nearness(fit)), analysis$sign * hybrids$predicted, nearness(fit)),
    winners = ranked[paste(ranked$env, ranked$id) %in% paste(stated$winners$env, stated$winners$id), ]
  ))
  if (!NROW(stated$held_out)) return(tables)
  rival <- function(kernels) c(symmetric_effects(kernels, fit$trial), Filter(function(term) is_line(term) || term$form == "grouped", effects))
  models <- list(
    gblup = effects, additive = if ("additive" %in% study$models) rival(list(additive = study$additive)),
    gaussian = if ("gaussian" %in% study$models) rival(list(gaussian = gaussian_kernel(study$additive, study$bandwidth)))
  )
  c(tables, validation_tables(fit$trial, models, study, stated$held_out, analysis$trees))
}

each_environment <- function(fit) {
  trial <- fit$trial
  if (!is.null(trial$own_records)) trial$records <- trial$own_records
  effects <- lapply(Filter(function(term) is_shared(term) && (trial$known || !is_line(term)), fit$given), replace, "form", "same")
  each(seq_along(trial$envs), function(env) {
    rows <- trial$records$env == env
    y <- trial$records$y[rows]
    row <- frame(env = trial$envs[env], n = length(y), mean = mean(y), sd = stats::sd(y), min = min(y), max = max(y))
    plain <- stats::lm.fit(cbind(1, trial$slopes[rows, , drop = FALSE]), y)
    if (!length(effects) || plain$df.residual < 10 || sum(plain$residuals^2) <= 1e-20 * sum(y^2)) return(row)
    alone <- fit_trial(trial, effects, rows)
    across <- function(table, name, value, ending = "", start = "") {
      names <- paste0(start, table[[name]], ending)
      stats::setNames(as.list(c(table[[value]], 3 * table[[paste0("within.", value)]])), c(names, paste0("within.", names)))
    }
    ratios <- heritabilities(alone)
    frame(row, across(components(alone), "component", "variance"), across(ratios, "parameter", "value"),
          across(ratios, "parameter", "scaled", "_scaled"), across(likelihood_ratios(alone, reduced_fits(alone)), "term", "p", start = "p_"))
  })
}

# For each pair of columns, the rows that both have, and Pearson's r over those.
pairwise <- function(cells) {
  pairs <- which(upper.tri(diag(ncol(cells))), arr.ind = TRUE)
  shared <- crossprod(!is.na(cells))[pairs]
  r <- suppressWarnings(stats::cor(cells, use = "pairwise.complete.obs"))[pairs]
  list(pairs = pairs, shared = shared, r = ifelse(shared < 5, NA, r))
}

environment_tables <- function(fit) {
  envs <- fit$trial$envs
  seen <- pairwise(fit$trial$observed)
  named <- frame(env1 = envs[seen$pairs[, 1]], env2 = envs[seen$pairs[, 2]])
  tables <- list(env_correlations = frame(named, seen[c("shared", "r")])[!is.na(seen$r), ])
  if (!any(vapply(fit$terms, function(term) term$form %in% c("diagonal", "factors"), TRUE))) return(c(tables, list(symmetry = symmetry_tests(fit))))
  terms <- genetic_terms(fit)
  g <- total(terms, function(term) spread_of(term$genetic) * term$g)
  if (all(vapply(terms, is_shared, TRUE))) { # what is particular to an environment is in its residual
    errors <- if (fit$trial$known) 1 else diag(fit$terms[[length(fit$terms)]]$g)
    diag(g) <- diag(g) + errors * tapply(fit$records$scale, fit$records$env, mean)
  }
  near <- 5e-3 * mean(fit$model$squares)
  implied <- frame(named, correlation = (g / sqrt(tcrossprod(diag(g))))[seen$pairs], covariance = g[seen$pairs])
  tables$genetic_correlations <- allowing(implied, correlation = 1e-2, covariance = near)
  common <- Filter(function(term) term$form == "factors", terms)
  if (!length(common)) return(tables)
  loadings <- do.call(cbind, Map(function(term, first) {
    axes <- eigen(term$g, symmetric = TRUE)
    own <- seq_len(term$factors)
    found <- axes$vectors[, own, drop = FALSE] %*% diag(sqrt(pmax(axes$values[own], 0)), term$factors)
    structure(sweep(found, 2, ifelse(colSums(found) < 0, -1, 1), "*"), dimnames = list(NULL, if (first) paste0("factor", own) else term$name))
  }, common, seq_along(common) == 1))
  explained <- total(common, function(term) spread_of(term$genetic) * diag(term$g)) / diag(g)
  rows <- allowing(frame(env = envs, loadings, genetic_variance = diag(g), explained), genetic_variance = near, explained = 1e-2)
  rows[paste0("within.", colnames(loadings))] <- 4 * nearness(fit)
  c(tables, list(loadings = rows))
}

# How much the environments differ in variance and correlation, beside trials simulated from the fit.
symmetry_tests <- function(fit) {
  rows <- fit$records$env %in% utils::head(order(-tabulate(fit$records$env)), 40)
  cell <- cbind(as.integer(factor(fit$records$who[rows])), as.integer(factor(fit$records$env[rows])))
  weighted_sd <- function(x, w) if (length(x) < 2) NA else sqrt(stats::weighted.mean((x - stats::weighted.mean(x, w))^2, w))
  differences <- function(y) {
    cells <- replace(matrix(NA_real_, max(cell[, 1]), max(cell[, 2])), cell, y - stats::ave(y, cell[, 2]))
    variances <- colMeans(cells^2, na.rm = TRUE)
    seen <- pairwise(cells)
    known <- !is.na(seen$r)
    c(weighted_sd(log(variances[variances > 0]), (colSums(!is.na(cells)) - 1)[variances > 0]), weighted_sd(atanh(0.999 * seen$r[known]), seen$shared[known] - 3))
  }
  spread <- differences((fit$records$y - drop(fit$trial$slopes %*% fit$effects[-seq_along(fit$envs)]))[rows])
  expected <- apply(simulated(solve(fit$inverse)[rows, rows], 600), 2, differences)
  p <- (1 + rowSums(expected >= spread)) / 601
  # Both sides simulate, so each is allowed 4.5 standard errors of their difference.
  error <- 4.5 * sqrt(1 / 199 + 1 / 600)
  found <- frame(alike_in = c("variance", "correlation"), spread, expected = rowMeans(expected), p)
  allowing(found, spread = 1e-3, expected = error * apply(expected, 1, stats::sd), p = 0.015 + error * sqrt(p * (1 - p)))[!is.na(spread), ]
}
