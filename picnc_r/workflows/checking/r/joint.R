# Several traits in one model (Henderson and Quaas 1976), from the fits of each trait alone.

whole_of <- function(fit) if (is.null(fit$whole)) fit else fit$whole

# A slope on a sum over markers has no covariance between traits.
joint_key <- function(term, trait) paste0(term$name, if (term$source %in% sum_sources) trait)

# The group of each environment, as numbered in the trial. Records of one group share the term's effect.
term_groups <- function(fit, term) {
  if (term$form == "grouped") return(as.character(Find(function(given) given$name == term$name, fit$given)$groups))
  if (term$form == "same" && term$source != "") character(length(fit$trial$envs)) else fit$trial$envs
}

# It climbs in the factors of each covariance matrix, and takes the errors in its entries.
fit_jointly <- function(fits) {
  records <- each(seq_along(fits), function(trait) frame(trait, fits[[trait]]$records[c("who", "env", "y", "scale")]))
  shared <- list()
  for (trait in seq_along(fits)) for (term in fits[[trait]]$terms) {
    key <- joint_key(term, trait)
    if (is.null(shared[[key]])) shared[[key]] <- list(own = term, groups = character(nrow(records)))
    shared[[key]]$traits <- c(shared[[key]]$traits, trait)
    shared[[key]]$groups[records$trait == trait] <- term_groups(fits[[trait]], term)[fits[[trait]]$records$env]
  }
  x <- as.matrix(Matrix::bdiag(lapply(fits, function(fit) fit$model$x)))
  least <- 1e-6 * vapply(fits, function(fit) mean(fit$model$squares), 0)[records$trait]
  model_in <- function(form) {
    dense_model(records$y, x, known = if (fits[[1]]$trial$known) records$scale else least, lapply(names(shared), function(key) {
      one <- shared[[key]]
      k <- if (one$own$source == "") same_level(records$who) * sqrt(tcrossprod(records$scale)) else one$own$genetic$among[records$who, records$who]
      random_term(key, k * same_level(one$groups), form, indicators(records$trait, one$traits), traits = one$traits, groups = one$groups, like = one$own)
    }))
  }
  climbed <- fit_dense(model_in("unstructured"))
  entries <- function(theta) unlist(lapply(climbed$terms, function(term) with(list(g = term$parameters$g(theta[term$places])), g[lower.tri(g, diag = TRUE)])))
  whole <- at_parameters(model_in("entries"), entries(climbed$theta))
  # Where traits correlate perfectly, the degrees of freedom also count the bend of that boundary.
  bend <- boundary_bend(entries, whole$score, climbed$theta, climbed$model$unit)
  climbed$spread <- inverse_among(climbed$information + bend, !climbed$at_bound, climbed$model$unit)
  names(whole$terms) <- names(shared)
  c(whole, list(climbed = climbed, records = records, fits = fits, of_trait = rep(seq_along(fits), vapply(fits, function(fit) ncol(fit$model$x), 0))))
}

# For a weighted sum of the traits in these groups: the term's covariance with the records, and its derivatives.
with_all_records <- function(term, weights, groups) {
  widened <- function(g) outer(groups, term$groups, "==") * rep(drop(term$x %*% g %*% weights[term$traits]), each = length(groups))
  list(g = widened(term$g), dg = lapply(term$dg, widened), places = term$places)
}

trait_spreads <- function(whole) lapply(whole$terms, function(term) if (term$like$source == "") 1 - 1 / nrow(whole$fits[[1]]$trial$observed) else spread_of(term$like$genetic))

# A term's covariance between all the traits.
between_traits <- function(whole, term, theta) {
  g <- matrix(0, length(whole$fits), length(whole$fits))
  g[term$traits, term$traits] <- term$parameters$g(theta[term$places])
  g
}

is_varying <- function(whole, g) {
  diag(g) > 1e-6 * diag(Reduce(`+`, Map(function(term, spread) spread * between_traits(whole, term, whole$theta), whole$terms, trait_spreads(whole))))
}

# One trait's part, in the shape of its own fit.
trait_part <- function(whole, trait) {
  alone <- whole$fits[[trait]]
  keys <- vapply(alone$terms, joint_key, "", trait)
  places <- vapply(whole$terms[keys], function(term) term$places[which(vapply(term$dg, function(dg) diag(dg)[term$traits == trait] > 0.5, TRUE))], 0)
  fit <- alone
  at <- evaluated(alone$model, pmax(whole$theta[places], alone$model$lower))
  fit[names(at)] <- at
  fit$spread <- whole$spread[places, places, drop = FALSE]
  fit$at_bound <- unname(vapply(keys, function(key) !is_varying(whole, trait_spreads(whole)[[key]] * between_traits(whole, whole$terms[[key]], whole$theta))[trait], TRUE))
  fit$spread <- fit$spread * tcrossprod(!fit$at_bound)
  fit$terms <- Map(function(term, key) {
    c(term, list(joint = with_all_records(whole$terms[[key]], seq_along(whole$fits) == trait, term_groups(alone, term)[alone$envs])))
  }, fit$terms, keys)
  own <- whole$of_trait == trait
  fit[c("py", "p", "weights", "covariance", "effects")] <- list(
    whole$py, whole$p, whole$weights[own, , drop = FALSE], whole$covariance[own, own, drop = FALSE], whole$effects[own]
  )
  c(fit, list(whole = whole, alone = alone, place = trait, places = places))
}

# A weighted sum of the traits, as far as the errors of its overall values need.
sum_of_parts <- function(fits, weights) {
  fit <- fits[[1]]
  fit$most_added <- sum(abs(weights) * vapply(fits, function(one) sqrt(mean(one$model$squares)), 0))^2
  weights <- replace(numeric(length(fit$whole$fits)), vapply(fits, `[[`, 0, "place"), weights)
  fit$terms <- lapply(Filter(function(term) is_shared(term$like) && term$like$source != "", fit$whole$terms), function(term) {
    own <- weights[term$traits]
    c(replace(term$like, "g", list(own %*% term$g %*% own)), list(joint = with_all_records(term, weights, "")))
  })
  fit$marked <- NULL
  # For the errors of imputed calls, the kernels are taken to spread it as they do its traits.
  sizes <- function(fit) total(overall_terms(fit), function(term) mean(term$g))
  fit$genetic_variance <- sizes(fit) * total(fits, genetic_variance) / max(total(fits, sizes), 1e-300)
  fit
}

trait_correlations <- function(whole, traits) {
  spreads <- trait_spreads(whole)
  main <- names(Filter(function(term) is_shared(term$like) && term$like$source != "", whole$terms))
  parts <- lapply(Filter(function(term) term$name == term$like$name, whole$terms), function(term) {
    list(g = function(theta) between_traits(whole, term, theta), spread = spreads[[term$name]], k = term$k)
  })
  genetic <- function(theta) total(main, function(key) spreads[[key]] * between_traits(whole, whole$terms[[key]], theta))
  parts <- c(list(genetic = list(g = genetic, spread = 1, k = whole$terms[[main[1]]]$k)), parts)
  squares <- dense_squares(whole)
  each(names(parts), function(component) {
    part <- parts[[component]]
    g <- part$g(whole$theta)
    each(utils::combn(length(traits), 2, simplify = FALSE), function(pair) {
      row <- frame(trait1 = traits[pair[1]], trait2 = traits[pair[2]], component)
      is_linked <- any(part$k[whole$records$trait == pair[1], whole$records$trait == pair[2]] != 0)
      if (!is_linked || !all(is_varying(whole, part$spread * g)[pair])) return(row)
      found <- with_error(whole, function(theta) with(list(own = part$g(theta)[pair, pair]), own[1, 2] / sqrt(prod(diag(own)))))
      near <- 1e-3 + 3e-3 * found[2]
      entry <- function(a, b) with_gradient(whole, function(theta) part$g(theta)[pair[a], pair[b]])
      ratio <- sqrt(entry(1, 1)[1] / entry(2, 2)[1])
      row <- with_ends(row, cbind(ratio_limits(squares, entry(1, 2), (entry(1, 1) / ratio + entry(2, 2) * ratio) / 2, -1)), near)
      allowing(frame(row, correlation = found[1], se = found[2], covariance = g[pair[1], pair[2]]),
               correlation = near, se = 1e-2 * found[2], covariance = near * sqrt(prod(diag(g)[pair])))
    })
  })
}

# A fold's fit, beside the trial's `others`. They lose the individuals, environments and cells that
# it lost, and gain and lose the same terms.
beside_others <- function(fit) {
  trial <- fit$trial
  if (!length(trial$others)) return(fit)
  keys <- function(trial) with(list(env = trial$envs[trial$records$env]), list(trial$records$who, env, paste(trial$records$who, env)))
  lost <- lapply(keys(trial), function(key) setdiff(key, key[fit$rows]))
  named <- function(effects) vapply(effects, `[[`, "", "name")
  others <- lapply(trial$others, function(other) {
    rows <- !Reduce(`|`, Map(`%in%`, keys(other), lost))
    kept <- other$effects[!named(other$effects) %in% setdiff(named(trial$effects), named(fit$given))]
    gained <- fit$given[!named(fit$given) %in% c(named(trial$effects), "large")]
    if (sum(rows) > length(other$envs) + ncol(other$slopes) + 2) fit_trial(other, c(kept, gained), rows)
  })
  trait_part(fit_jointly(c(list(fit), Filter(length, others))), 1)
}

# Where the logarithm of genetic over residual variance has an error above 0.3, the heritability's
# interval comes from the likelihood.
is_uncertain <- function(fit) {
  genetic <- function(theta) total(genetic_terms(fit), function(term) spread_of(term$genetic) * theta[term$places])
  residual <- function(theta) if (fit$trial$known) 1 else theta[length(theta)]
  present <- fit$theta * !fit$at_bound
  genetic(present) * residual(present) == 0 || with_error(fit, function(theta) log(genetic(theta) / residual(theta)))[2] > 0.3
}
