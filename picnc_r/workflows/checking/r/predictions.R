# What a fit of trials.R predicts: cells, overall values, crosses and marker effects.

# The covariance with the records of some subjects' effects, in one environment or on average.
with_records <- function(fit, term, rows, env = NULL, g = in_whole(term)$g) {
  if (is.null(fit$whole)) g <- g[, match(fit$records$env, fit$envs), drop = FALSE]
  sweep(rows[, whole_of(fit)$records$who, drop = FALSE], 2, if (is.null(env)) colMeans(g) else g[env, ], "*")
}

in_whole <- function(term) if (is.null(term$joint)) term else term$joint

# What the parameters' errors add to those of some predictions (Kackar and Harville 1984), up to the trait's variance.
# `rows_of` gives a term's rows for them, or NULL; `weights` are theirs on the records.
added_errors <- function(fit, weights, terms, rows_of, env = NULL) {
  slopes <- -weights %*% do.call(cbind, slopes_times(whole_of(fit), cbind(fit$py)))
  for (term in terms) {
    rows <- rows_of(term)
    if (is.null(rows)) next
    direct <- vapply(in_whole(term)$dg, function(dg) drop(with_records(fit, term, rows, env, dg) %*% fit$py), slopes[, 1])
    slopes[, in_whole(term)$places] <- slopes[, in_whole(term)$places] + direct
  }
  pmin(2 * rowSums(slopes %*% whole_of(fit)$spread * slopes), c(fit$most_added, mean(fit$model$squares))[1])
}

# Where an environment's squared residuals are too large (p < 0.01), the excess adds to its cells' errors.
from_misfit <- function(fit, env, cells) {
  here <- fit$records$env == env
  who <- fit$records$who[here]
  noise <- residual_variances(fit, fit$theta)[here]
  expected <- pmax(noise - cells$errors[who], 0)
  ratio <- sum((fit$records$y[here] - cells$value[who])^2 / noise) / sum(expected / noise)
  if (sum(expected / noise) < 1 || stats::pchisq(sum(here) * ratio, sum(here)) <= 0.99) return(0)
  (ratio - 1) * replace(cells$errors + mean(noise), who, pmax(cells$errors[who], expected))
}

# Unless environments have parameters of their own, those errors count only if they add 4% or more.
cell_predictions <- function(fit, ids) {
  terms <- genetic_terms(fit)
  has_own <- any(vapply(fit$terms, function(term) term$form %in% c("diagonal", "factors"), TRUE))
  rows <- each(fit$envs, function(env) {
    shared <- total(terms, function(term) with_records(fit, term, term$genetic$among, env))
    fixed <- fit$trial$design_in(env)
    found <- predicted(fit, fixed, shared, total(terms, function(term) diag(term$genetic$among) * term$g[env, env]))
    added <- added_errors(fit, fixed %*% fit$weights + shared %*% fit$p, terms, function(term) term$genetic$among, env)
    frame(id = ids, env = fit$trial$envs[env], observed = fit$trial$observed[, env], predicted = found$value, se = found$errors + from_misfit(fit, env, found), added = added)
  })
  counts <- has_own || !is.null(fit$whole) || (length(fit$envs) > 1 && mean(rows$added) >= 0.04 * mean(rows$se))
  rows$se <- sqrt(pmax(rows$se + counts * rows$added, 0))
  rows$added <- NULL
  allowing(rows, predicted = nearness(fit), se = nearness(fit) + 5e-3 * rows$se)
}

overall_terms <- function(fit) Filter(is_shared, predictable_terms(fit))

is_inherited <- function(term) !term$source %in% c(dominant_sources, "line")

own_rows <- function(kernel) list(against = kernel$among, own = diag(kernel$among))

# The mean variance of the subjects' overall values.
random_variance <- function(fit) total(overall_terms(fit), function(term) mean(term$g) * spread_of(term$genetic))

genetic_variance <- function(fit) c(fit$genetic_variance, random_variance(fit) + if (is.null(fit$marked)) 0 else spread_of(fit$marked))[1]

# The covariates that are markers, as one kernel whose effect is known.
marked_kernel <- function(fit, study) {
  if (!length(fit$trial$marked)) return(NULL)
  sizes <- total(fit$trial$marked, function(one) (seq_len(ncol(study$dosages)) == one$column) * one$slope * fit$effects[[length(fit$envs) + one$place]])
  kernel <- load_kernel(study, sizes)
  c(kernel, list(loads = kernel$values / sum(kernel$values^2)))
}

# Contrasts of overall values. `rows_of` gives a kernel's rows for them, or NULL to leave it out.
# `doubt` is the share of the genetic variance that imputed calls add to their errors.
overall_contrasts <- function(fit, rows_of, doubt, terms = overall_terms(fit)) {
  at_sizes <- function(terms) {
    found <- list(shared = matrix(0, length(doubt), length(fit$py)), prior = doubt * genetic_variance(fit))
    for (term in terms) {
      rows <- rows_of(term$genetic)
      if (!is.null(rows)) found <- Map(`+`, found, list(with_records(fit, term, rows$against), mean(term$g) * rows$own))
    }
    found
  }
  usual <- at_sizes(terms)
  known <- if (is.null(fit$marked)) 0 else drop(rows_of(fit$marked)$against %*% fit$marked$loads)
  prior <- usual$prior + known^2
  found <- predicted(fit, NULL, usual$shared, usual$prior)
  reliability <- ifelse(prior > 1e-12 * genetic_variance(fit), 1 - found$errors / prior, 0)
  if (!is.null(fit$curve)) found$errors <- do.call(fit$curve$errors, c(at_sizes(fit$curve$terms), list(found$value)))
  if (!is.null(fit$whole) || any(vapply(fit$terms, function(term) term$form == "factors", TRUE))) {
    found$errors <- found$errors + added_errors(fit, usual$shared %*% fit$p, terms, function(term) rows_of(term$genetic)$against)
  }
  rows <- frame(genetic_value = found$value + known, se = sqrt(pmax(found$errors, 0)), reliability = pmax(reliability, 0))
  allowing(rows, genetic_value = nearness(fit), se = nearness(fit) + 3e-3 * rows$se, reliability = 3 * nearness(fit) / sqrt(mean(fit$model$squares)))
}

# In a small trial the errors are averaged over 200 heritabilities, with flat priors on both deviations.
# The main genetic terms keep their proportions, and are multiplied by t.
heritability_curve <- function(fit, terms = NULL) {
  if (is.null(terms)) {
    terms <- overall_terms(fit)
    if (random_variance(fit) == 0) terms[[1]]$g[] <- 1
  }
  genetic <- total(terms, function(term) mean(term$g) * spread_of(term$genetic))
  within <- Filter(function(term) !term$name %in% gathered(terms, "name"), genetic_terms(fit))
  errors <- residual_variances(fit, ifelse(fit$at_bound, 1e-3 * genetic, fit$theta))
  noise <- mean(errors) + total(within, function(term) spread_of(term$genetic) * mean(diag(term$g)))
  among <- function(terms) total(terms, function(term) term$k * (term$x %*% tcrossprod(term$g, term$x)))
  contrasts <- MASS::Null(fit$model$x)
  whitened <- contrasts %*% solve(chol(crossprod(contrasts, (diag(errors) + among(within)) %*% contrasts)))
  axes <- eigen(crossprod(whitened, among(terms) %*% whitened), symmetric = TRUE)
  basis <- whitened %*% axes$vectors
  y <- drop(crossprod(basis, fit$model$y))
  h <- sinpi((1:200 - 0.5) / 400)^2
  t <- h / (1 - h) * noise * mean(!duplicated(fit$records$who)) / genetic
  shrink <- 1 / (1 + outer(pmax(axes$values, 0), t))
  squares <- colSums(y^2 * shrink)
  scale <- if (fit$trial$known) 1 else squares / max(length(y) - 4, 1)
  loglik <- (colSums(log(shrink)) - if (fit$trial$known) squares else length(y) * log(squares)) / 2
  weight <- proportions(exp(loglik - max(loglik)) * scale / (1 - h))
  sized <- t * total(terms, function(term) mean(term$g) * size_of(term))
  finely <- function(values) stats::approx(values, n = 1e4)$y
  ends <- function(slack) range(c(0, finely(sized / (sized + noise))[2:9999], 1)[finely(loglik) >= max(loglik) - stats::qchisq(0.95, 1) / 2 - slack])
  list(
    terms = terms, mean = sum(weight * scale * t), interval = list(ends = ends(0), near = abs(ends(1e-3) - ends(-1e-3)) + 2e-3 * ends(0) + 2e-4),
    errors = function(shared, prior, value) {
      along <- shared %*% basis
      moved <- sweep(along %*% (y * shrink), 2, t, "*") - value
      drop(prior * sum(weight * scale * t) - along^2 %*% shrink %*% (weight * scale * t^2) + 2 * moved^2 %*% weight)
    }
  )
}

# One record each barely tells two kinships apart, so for the errors each has its mean variance, given the others'.
apportioned <- function(curve, fit) {
  terms <- curve$terms
  whole <- which(!gathered(terms, "source") %in% sum_sources)
  if (length(whole) < 2 || length(fit$envs) > 1 || nrow(fit$records) > 1000) return(curve)
  for (k in whole) terms[[k]]$g[] <- heritability_curve(fit, list(replace(terms[[k]], "g", list(matrix(1)))))$mean
  replace(heritability_curve(fit, terms), "interval", list(curve$interval))
}

# Differences from the subjects' mean, and `predicted` on the trait's scale.
overall_values <- function(fit, rows_of, doubt, scores, terms = overall_terms(fit)) {
  rows <- overall_contrasts(fit, doubt = doubt, terms = terms, function(kernel) {
    own <- rows_of(kernel)
    if (!is.null(own)) list(
      against = sweep(own$against, 2, colMeans(kernel$among)), own = own$own - 2 * rowMeans(own$against) + mean(kernel$among)
    )
  })
  of_pcs <- drop(scores %*% utils::tail(fit$effects, ncol(scores)))
  allowing(frame(rows, predicted = overall_mean(fit) + of_pcs + rows$genetic_value), predicted = nearness(fit))
}

overall_mean <- function(fit) {
  means <- total(overall_terms(fit), function(term) with_records(fit, term, rbind(colMeans(term$genetic$among))))
  sum(fit$trial$average * fit$effects) + sum(means * fit$py)
}

# Unrelated genotypes' differences from their mean, with the trend of their dates. `se` is without it.
with_trend <- function(fit, se) {
  line <- overall_terms(fit)[[1]]
  contrasts <- centred(line$genetic$among)
  dates <- fit$trial$scores - mean(fit$trial$scores)
  found <- predicted(fit, dates %*% (seq_along(fit$effects) == length(fit$effects)), with_records(fit, line, contrasts), line$own * diag(contrasts))
  without <- predicted(fit, NULL, with_records(fit, line, contrasts), line$own * diag(contrasts))
  list(found$value, sqrt(pmax(se^2 + found$errors - without$errors, 0)))
}

subjects_doubt <- function(study) drop(of_subjects(study, cbind(study$imputation_error)))

subject_values <- function(fit, study) {
  doubt <- subjects_doubt(study)
  rows <- frame(id = study$ids, overall_values(fit, own_rows, doubt, fit$trial$scores))
  if (study$trend) rows[c("genetic_value", "se")] <- with_trend(fit, rows$se)
  inherited <- Filter(is_inherited, overall_terms(fit))
  if (!length(inherited) %in% seq_len(length(overall_terms(fit)) - 1)) return(rows)
  part <- overall_values(fit, own_rows, doubt, study$components$scores, inherited)
  rows <- frame(rows, breeding_value = part$genetic_value, breeding_reliability = part$reliability)
  allowing(rows, breeding_value = nearness(fit), breeding_reliability = part$within.reliability)
}

# Shukla's (1972) measure, drawn towards its common value on the scale of cube roots.
stability <- function(fit, subjects) {
  who <- factor(fit$records$who, seq_len(subjects))
  env <- fit$records$env
  slope <- total(overall_terms(fit), function(term) spread_of(term$genetic) * rowMeans(term$g))
  slope <- if (any(abs(slope) > 0)) slope[env] else 1 + 0 * env
  left <- fit$records$y - drop(fit$model$x %*% fit$effects)
  weight <- slope / pmax(stats::ave(slope^2, who, FUN = sum), 1e-300)
  squares <- (left - weight * stats::ave(slope * left, who, FUN = sum))^2
  free <- pmax(1 - weight * slope, 1e-12)
  common <- sum(squares) / sum(free)
  noise <- (rowsum(squares, env) + 4 * common) / (rowsum(free, env) + 4)
  df <- ifelse(table(who) > 1, table(who) - 1, NA)
  root <- (c(tapply(squares / noise[env], who, sum)) / c(df))^(1 / 3)
  unname(sqrt(common * (1 + (root - 1 + 2 / (9 * c(df))) * c(df) / (c(df) + 4))^3))
}

marker_effects <- function(fit, study) {
  by_kind <- function(sources) {
    total(Filter(function(term) term$source %in% sources, overall_terms(fit)), function(term) {
      term$genetic$effects(drop(with_records(fit, term, diag(length(study$ids))) %*% fit$py))
    })
  }
  rows <- frame(study$markers, frequency = frequencies(study), effect = by_kind(linear_sources))
  if (!is.null(fit$marked)) rows$effect <- rows$effect + fit$marked$effects(fit$marked$loads)
  if (study$pcs) rows$effect <- rows$effect + study$additive$effects(study$components$loadings %*% utils::tail(fit$effects, study$pcs))
  rows$effect <- rows$effect * 2 / study$ploidy
  near <- nearness(fit) / sqrt(ncol(study$dosages))
  allowing(frame(rows, dominance = by_kind(dominant_sources)), effect = near, dominance = near)
}

# --- Crosses. The run says which pairs it ranked, and which pool each parent is in.

cross_values <- function(fit, study, pairs, inherited_only = FALSE) {
  rows_of <- function(kernel) if (!is.null(kernel$crosses) && (!inherited_only || !is.null(kernel$parents))) kernel$crosses(pairs)
  scores <- study$components$of(study$additive$crosses(pairs)$against)
  overall_values(fit, rows_of, drop(midparent(cbind(study$imputation_error), pairs)), scores)
}

named_pairs <- function(study, rows) cbind(match(rows$parent1, study$genotyped), match(rows$parent2, study$genotyped))

relationships <- function(study, pairs) {
  k <- study$additive$parents
  k[pairs] / pmax(sqrt(diag(k)[pairs[, 1]] * diag(k)[pairs[, 2]]), 1e-12)
}

parent_values <- function(fit, study) {
  cross_values(fit, study, cbind(seq_along(study$genotyped), seq_along(study$genotyped)), inherited_only = TRUE)$predicted
}

cross_tables <- function(fit, study, stated, sign) {
  pairs <- named_pairs(study, stated$crosses)
  rows <- frame(stated$crosses[c("parent1", "parent2")], cross_values(fit, study, pairs), relationship = relationships(study, pairs))
  values <- parent_values(fit, study)
  middle <- drop(midparent(cbind(values), pairs))
  near <- nearness(fit)
  if ("usefulness" %in% names(stated$crosses)) {
    rows <- frame(rows, progeny_rows(study, pairs, if (study$progeny == "f1") rows$predicted else middle, marker_effects(fit, study)$effect, sign, near))
  }
  abilities <- if (!is.null(study$parents)) combining_abilities(fit, study, stated$combining_abilities, values, sign)
  if (!is.null(abilities)) {
    of_pairs <- function(column) matrix(abilities[[column]][match(study$genotyped, abilities$parent)][pairs], ncol = 2)
    key <- function(pairs) paste(pmin(pairs[, 1], pairs[, 2]), pmax(pairs[, 1], pairs[, 2]))
    rows <- frame(rows, gca1 = of_pairs("gca")[, 1], gca2 = of_pairs("gca")[, 2], sca = rows$predicted - middle,
                  parents_tested = rowSums(of_pairs("hybrids_tested") > 0), tested = key(pairs) %in% key(study$parents)[fit$records$who])
    rows <- allowing(rows, gca1 = near, gca2 = near, sca = near)
  }
  rows <- with_rank(rows, sign * if (is.null(abilities) && !is.null(rows$usefulness)) rows$usefulness else rows$predicted, near)
  tables <- list(crosses = rows, combining_abilities = abilities)
  if (!is.null(study$index)) return(tables)
  shares <- contributions(study, stated$contributions, frame(breeding_value = values - overall_mean(fit)), sign, fit$records$who, near)
  c(tables, list(shortlist = shortlisted(rows, stated$shortlist), contributions = shares))
}

shortlisted <- function(rows, stated) rows[paste(rows$parent1, rows$parent2) %in% paste(stated$parent1, stated$parent2), ]

# A parent passes on half of what it has beyond the mean of its pool.
combining_abilities <- function(fit, study, stated, values, sign) {
  count <- length(study$genotyped)
  uses <- apply(study$parents, 2, tabulate, count)
  has_pools <- !is.null(stated$pool)
  pool <- if (has_pools) match(stated$pool[match(study$genotyped, stated$parent)], study$parent_columns) else rep(1, count)
  shares <- if (has_pools) t(uses) / colSums(uses) else rbind(rowSums(uses) / sum(uses))
  contrast <- (diag(count) - shares[pool, , drop = FALSE]) / 2
  found <- overall_contrasts(fit, doubt = study$imputation_error / 2, function(kernel) {
    if (is.null(kernel$parents)) return(NULL)
    list(against = contrast %*% kernel$crosses(cbind(seq_len(count), seq_len(count)))$against, own = rowSums(contrast %*% kernel$parents * contrast))
  })
  rows <- frame(parent = study$genotyped, gca = drop(contrast %*% values), found,
                hybrids_tested = tabulate(study$parents[unique(fit$records$who), ], count),
                column = c("neither", "first", "second", "both")[1 + (uses > 0) %*% 1:2])
  each(split(allowing(rows, gca = nearness(fit)), pool), function(own) with_rank(own, sign * own$gca, nearness(fit)))
}

# `effects` are of one copy. A cross that lacks a parent's markers varies as the others do.
progeny_rows <- function(study, pairs, mean, effects, sign, near) {
  known <- apply(pairs <= nrow(study$dosages), 1, all)
  of <- if (study$progeny == "f1") clones_variances else lines_variances
  own <- of(study, pairs[known, , drop = FALSE], effects * study$ploidy / 2)
  k <- study$additive$parents
  apart <- if (study$progeny == "f1") 1 + 0 * known else diag(k)[pairs[, 1]] + diag(k)[pairs[, 2]] - 2 * k[pairs]
  variance <- replace(apart * sum(own) / sum(apart[known]), known, own)
  usefulness <- mean + sign * stats::dnorm(stats::qnorm(study$selected)) / study$selected * sqrt(pmax(variance, 0))
  allowing(frame(progeny_mean = mean, progeny_variance = variance, usefulness), progeny_mean = near, usefulness = 2 * near,
           progeny_variance = pmin(near * (near + sqrt(abs(variance))), 2e-2 * abs(variance) + (near / 10)^2))
}

# Products of rows of `scores`. Under Haldane's map function, loci d morgans apart correlate by
# c = exp(-2d) in gametes, and `changed` turns that into the correlation of these markers.
linked_products <- function(study, scores, changed) {
  total(split(seq_len(ncol(scores)), study$map$linkage_group), function(own) {
    linkage <- changed(exp(-abs(outer(study$map$cm[own], study$map$cm[own], "-")) / 50), own)
    linkage[is.na(linkage)] <- 0
    diag(linkage) <- 1
    scores[, own, drop = FALSE] %*% tcrossprod(linkage, scores[, own, drop = FALSE])
  })
}

# Selfed lines correlate by c / (2 - c). A heterozygous call adds its own variance.
lines_variances <- function(study, pairs, effects) {
  used <- sort(unique(c(pairs)))
  scores <- sweep(study$dosages[used, , drop = FALSE] - 1, 2, effects, "*")
  products <- linked_products(study, scores, function(c, markers) if (study$progeny == "ril") c / (2 - c) else c)
  at <- matrix(match(pairs, used), ncol = 2)
  within <- ((1 - abs(study$dosages - 1)) * !study$unknown) %*% effects^2
  (diag(products)[at[, 1]] + diag(products)[at[, 2]] - 2 * products[at]) / 4 + drop(midparent(within, pairs))
}

# A gamete draws half of its parent's chromosomes. Alleles are coupled as far as they correlate in
# up to 128 of the individuals.
clones_variances <- function(study, pairs, effects) {
  used <- sort(unique(c(pairs)))
  count <- nrow(study$dosages)
  references <- study$dosages[order(study$genotyped[seq_len(count)], method = "radix")[seq(1, count, count %/% 128 + 1)], ]
  x <- study$dosages[used, , drop = FALSE]
  spread <- sqrt(pmax(x * (2 - x), 0) / (4 * (study$ploidy - !study$unknown[used, , drop = FALSE])))
  coupled <- function(c, markers) c * suppressWarnings(stats::cor(references[, markers, drop = FALSE]))
  rowSums(matrix(diag(linked_products(study, sweep(spread, 2, effects, "*"), coupled))[match(pairs, used)], ncol = 2))
}

# `merits` has one column. In single step, a parent needs markers or a record. Where only the best
# were candidates, the shares are those among the listed parents.
contributions <- function(study, stated, merits, sign, tested, near) {
  if (!NROW(stated) || diff(range(merits)) < near) return(NULL) # among equals, any shares will do
  everyone <- seq_along(study$genotyped)
  available <- if (is.null(study$order)) everyone else union(seq_len(nrow(study$dosages)), tested)
  listed <- match(stated$id, study$genotyped)
  open <- union(listed, if (length(available) <= c(study$top_parents, 3000)[1]) available)
  k <- study$additive$parents / study$ploidy
  shares <- replace(0 * everyone, open, optimal_shares(sign * merits[open, 1], k[open, open], study$coancestry * (1 - 1e-4), seq_along(listed)))
  rows <- allowing(frame(id = study$genotyped, contribution = shares, merits, coancestry = drop(k %*% shares)), contribution = 2e-3, coancestry = 3e-4)
  replace(rows, paste0("within.", names(merits)), near)[shares > 2e-3 | everyone %in% listed, ]
}

# Meuwissen's (1997) Lagrange multipliers among the `free` parents. One at a time is capped at a half,
# dropped or added, until the conditions for the optimum hold.
optimal_shares <- function(merits, k, limit, free) {
  halves <- replace(0 * merits, order(-merits)[1:2], 0.5)
  if (sum(halves * k %*% halves) <= limit) return(halves)
  capped <- 0 * merits
  for (step in 1:1000) {
    inverse <- MASS::ginv(rbind(cbind(k[free, free], 1), c(1 + 0 * free, 0)), 1e-10)[seq_along(free), , drop = FALSE]
    least <- replace(capped, free, inverse %*% c(-(k %*% capped)[free], 1 - sum(capped)))
    gaining <- replace(0 * merits, free, inverse %*% c(merits[free], 0))
    reach <- sqrt(max(limit - sum(least * k %*% least), 0) / sum(gaining * k %*% gaining))
    shares <- least + reach * gaining
    worth <- reach * merits - drop(k %*% shares)
    worth <- replace(worth - mean(worth[free]), c(free, which(capped > 0)), 0)
    if (max(shares) > 0.5 + 1e-9) {
      capped[which.max(shares)] <- 0.5
      free <- setdiff(free, which.max(shares))
    } else if (min(shares) < -1e-9) {
      free <- setdiff(free, which.min(shares))
    } else if (max(worth) > 1e-7) {
      free <- c(free, which.max(worth))
    } else {
      break
    }
  }
  shares
}

# `fits` are those of one group, by trait.
index_tables <- function(fits, study, stated) {
  fits <- fits[names(study$index)]
  sizes <- vapply(fits, function(fit) if (study$index_scale == "sd") sqrt(genetic_variance(fit)) else 1, 0)
  weights <- ifelse(sizes > 0, unlist(study$index) / sizes, 0)
  origin <- function(fit) overall_mean(fit) + if (study$trend) mean(fit$trial$scores) * fit$effects[[length(fit$effects)]] else 0
  index <- function(values) drop(values %*% weights) - sum(weights * vapply(fits, origin, 0))
  near <- 3 * sum(abs(weights) * vapply(fits, nearness, 0))
  indexed <- function(names, values_of) {
    values <- vapply(fits, values_of, numeric(nrow(names)))
    colnames(values) <- paste0("predicted_", names(fits))
    do.call(allowing, c(list(frame(names, index = index(values), values), index = near), stats::setNames(lapply(fits, nearness), colnames(values))))
  }
  subjects <- indexed(frame(id = study$ids), function(fit) subject_values(fit, study)$predicted)
  with_errors <- function(rows, values_of) {
    if (is.null(fits[[1]]$whole)) return(rows)
    found <- values_of(sum_of_parts(fits, weights))
    allowing(frame(rows, found[c("se", "reliability")]), se = near / 3 + 3e-3 * found$se, reliability = 5e-3)
  }
  subjects <- with_errors(subjects, function(fit) overall_values(fit, own_rows, subjects_doubt(study), fit$trial$scores))
  tables <- list(index = with_rank(subjects, subjects$index, near))
  if (!NROW(stated$cross_index)) return(tables)
  pairs <- named_pairs(study, stated$cross_index)
  rows <- indexed(stated$cross_index[c("parent1", "parent2")], function(fit) cross_values(fit, study, pairs)$predicted)
  rows <- frame(with_errors(rows, function(fit) cross_values(fit, study, pairs)), relationship = relationships(study, pairs))
  of_parents <- index(vapply(fits, parent_values, numeric(length(study$genotyped)), study))
  tables$contributions <- contributions(study, stated$contributions, frame(index = of_parents), 1, unlist(lapply(fits, function(fit) fit$records$who)), near)
  if ("usefulness" %in% names(stated$cross_index)) {
    middle <- if (study$progeny == "f1") rows$index else drop(midparent(cbind(of_parents), pairs))
    effects <- vapply(fits, function(fit) marker_effects(fit, study)$effect, numeric(ncol(study$dosages))) %*% weights
    rows <- frame(rows, progeny_rows(study, pairs, middle, drop(effects), 1, near))
  }
  rows <- with_rank(rows, if (is.null(study$parents) && !is.null(rows$usefulness)) rows$usefulness else rows$index, near)
  c(tables, list(cross_index = rows, shortlist = shortlisted(rows, stated$shortlist)))
}
