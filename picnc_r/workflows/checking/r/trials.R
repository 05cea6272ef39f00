# The mixed model of `gblup`, `prioritize` and `met`: individuals by environments.

# One trait in one group. `rows` are the table's, with `who`, `env`, `y` and `weight`.
# `markers` pairs the `place` of each covariate that is a marker with that marker's `column`.
trial_of <- function(rows, covariates, study, markers) {
  measured <- !is.na(rows$y)
  used <- measured & !is.na(rows$weight) & total(covariates, is.na) == 0
  envs <- sort(unique(rows$env[used]), method = "radix")
  rows$env <- match(rows$env, envs)
  coded <- Map(function(name, values) {
    if (is.numeric(values)) return(structure(cbind(values), dimnames = list(NULL, name)))
    seen <- levels(droplevels(values[used]))
    structure(indicators(factor(values, seen), seen[-1]), dimnames = list(NULL, sprintf("%s %s", name, seen[-1])))
  }, names(covariates), covariates)
  slopes <- do.call(cbind, c(list(matrix(0, nrow(rows), 0)), coded))
  origins <- colMeans(slopes[used, , drop = FALSE]) # a date would cost the inverses their digits
  slopes <- sweep(slopes, 2, origins)
  observed <- matrix(NA_real_, length(study$ids), length(envs))
  observed[cbind(rows$who, rows$env)[measured, , drop = FALSE]] <- rows$y[measured]
  records <- rows[used, ]
  records$scale <- if (study$known_errors) 1 / records$weight else mean(records$weight) / records$weight
  usual <- rowsum(slopes[used, , drop = FALSE], records$env) / tabulate(records$env)
  pcs <- own <- study$components$scores
  if (study$trend) { # the last covariate is each genotype's date, wherever it is grown
    dated <- which(!is.na(rows$env + rowSums(slopes)))
    own <- cbind(replace(rep(mean(slopes[used, ncol(slopes)]), nrow(pcs)), rows$who[dated], slopes[dated, ncol(slopes)]))
  }
  of_records <- seq_len(ncol(slopes) - study$trend)
  marked <- Map(function(place, column) {
    codes <- drop(scale(of_subjects(study, study$dosages[, column, drop = FALSE]), scale = FALSE))
    line <- stats::coef(stats::lm(slopes[used, place] ~ codes[records$who]))
    list(place = place, column = column, slope = line[[2]], values = line[[1]] + line[[2]] * codes)
  }, markers$place, markers$column)
  average <- colMeans(usual)
  for (one in marked) average[one$place] <- mean(one$values)
  # Every subject's row of the fixed design in one environment. Unknown covariates are its means.
  design_in <- function(env) {
    values <- usual[rep(env, nrow(pcs)), , drop = FALSE]
    for (one in marked) values[, one$place] <- one$values
    known <- which(rows$env == env & !is.na(rowSums(slopes)))
    values[rows$who[known], ] <- slopes[known, ]
    cbind(indicators(rep(env, nrow(pcs)), seq_along(envs)), values[, of_records, drop = FALSE], own)
  }
  list(
    records = records, envs = envs, observed = observed, design_in = design_in, known = study$known_errors, origins = origins,
    slopes = cbind(slopes[used, , drop = FALSE], pcs[records$who, , drop = FALSE]),
    average = c(rep(1 / length(envs), length(envs)), average[of_records], numeric(ncol(own))), scores = own, marked = marked,
    term = c(rep(names(coded), vapply(coded, ncol, 0)), colnames(pcs))
  )
}

effect <- function(source, kernel, form = "same", name = source, factors = 0, groups = NULL) {
  list(name = name, source = source, kernel = kernel, form = form, factors = factors, groups = groups)
}

is_shared <- function(term) !term$form %in% c("independent", "diagonal", "grouped")

is_line <- function(term) term$source == "line"

# Compound symmetry: each kernel has a main effect and, over environments, an interaction.
symmetric_effects <- function(kernels, trial) {
  unlist(recursive = FALSE, lapply(names(kernels), function(name) {
    interacts <- length(trial$envs) > 1 && (name != "line" || trial$known) && !endsWith(name, "load")
    within <- effect(name, kernels[[name]], "independent", paste0(name, ":env"))
    c(list(effect(name, kernels[[name]])), if (interacts) list(within))
  }))
}

# With the large effects that the run's search found, if it found any.
with_large <- function(effects, study, sizes) {
  c(effects, if (!is.null(sizes)) list(effect("large", load_kernel(study, sizes))))
}

# The first effect again at each location and in each year, where the run could fit those.
seasonal_effects <- function(first, trial, stated) {
  roles <- c("location", "year")
  lapply(roles[paste0(first$name, ":", roles) %in% stated], function(role) {
    groups <- trial$records[[role]][match(seq_along(trial$envs), trial$records$env)]
    effect(first$source, first$kernel, "grouped", paste0(first$name, ":", role), groups = groups)
  })
}

# The effects under another structure, which goes to the first of them.
structured <- function(effects, gxe) {
  factors <- if (startsWith(gxe, "fa")) as.integer(substring(gxe, 3)) else 0
  Map(function(term, first) {
    if (gxe != "cs" && !first && term$source == effects[[1]]$source) term$form <- "diagonal"
    if (factors && (first || (is_line(term) && is_shared(term)))) term[c("form", "factors")] <- list("factors", if (first) factors else 1)
    term
  }, effects, seq_along(effects) == 1)
}

# The mean product of one genotype's least-squares residuals in two environments.
shared_variance <- function(records, x) {
  left <- stats::lm.fit(x, records$y)$residuals
  products <- tcrossprod(left)[same_level(records$who) > diag(length(left))]
  if (length(products)) mean(products) else 0
}

# An environment that varies far less than that takes the median environment's errors, if its own are small.
levelled <- function(trial) {
  records <- trial$records
  errors <- c(tapply(records$scale, records$env, mean))
  usual <- sort(errors)[length(errors) %/% 2 + 1]
  ratio <- c(tapply(records$y, records$env, stats::var)) / max(shared_variance(records, cbind(indicators(records$env, seq_along(errors)), trial$slopes)), 0)
  df <- tabulate(records$env) - 1
  is_flat <- (ratio < 1 / 2 & errors < usual / 2 & stats::pchisq(df * ratio, df) < 1e-3) %in% TRUE
  trial$records$scale <- records$scale + (is_flat * (usual - errors))[records$env]
  c(trial, list(own_records = records))
}

# `how` may ask for residual variances `by_env`, `moderated` ones, and a `negative` covariance.
fit_trial <- function(trial, effects, rows = TRUE, how = list()) {
  records <- trial$records[rows, ]
  envs <- sort(unique(records$env))
  within <- structure(indicators(records$env, envs), dimnames = list(NULL, trial$envs[envs]))
  whole <- cbind(within, trial$slopes[rows, , drop = FALSE])
  kept <- sort(qr(whole)$pivot[seq_len(qr(whole)$rank)])
  if (length(envs) == 1) effects <- Filter(is_shared, effects) # it cannot show an interaction
  if (!anyDuplicated(records$who)) { # a line's own effect is then an error, or its one interaction
    effects <- Filter(function(term) !is_line(term) || (trial$known && is_shared(term)), effects)
  }
  model_of <- function(effects) {
    terms <- lapply(effects, function(term) {
      random_term(term$name, term$kernel$among[records$who, records$who], term$form, within, source = term$source,
                  factors = term$factors, groups = term$groups[envs], genetic = term$kernel)
    })
    form <- if (isTRUE(how$by_env)) "diagonal" else "same"
    errors <- random_term("residual", diag(records$scale), form, within, source = "", floored = TRUE)
    model <- dense_model(records$y, whole[, kept, drop = FALSE], c(terms, if (!trial$known) list(errors)), trial$known * records$scale)
    if (form == "diagonal" && how$moderated && !trial$known) moderated(model, records$env) else model
  }
  fit <- fit_dense(model_of(effects))
  if (isTRUE(how$negative)) fit <- with_negative_covariance(fit, effects, model_of)
  c(fit, list(trial = trial, records = records, envs = envs, kept = kept, given = effects, rows = rows, how = how))
}

# A penalty on how far the environments differ in the share of their variance that is residual, and
# on how near those shares are to zero. With k factors, what is particular to each counts k / 2 times too.
moderated <- function(model, env) {
  own <- which(model$owner == length(model$terms))
  totals <- if (length(own) > 1) c(tapply(model$squares, env, mean)) else mean(model$squares)
  k <- max(0, unlist(lapply(model$terms, function(term) if (term$form == "factors") term$factors)))
  particular <- do.call(cbind, lapply(seq_along(model$terms), function(j) {
    term <- model$terms[[j]]
    count <- sum(model$owner == j)
    size <- if (term$source == "") 1 else if (is_shared(term)) 0 else spread_of(term$genetic)
    size * if (count == ncol(term$x)) diag(count) else matrix(1, ncol(term$x), count)
  }))[seq_len(if (k) length(unique(env)) else 0), , drop = FALSE]
  model$penalty <- function(theta) with(list(u = theta[own] / totals), -4 * sum(log(u / mean(u))) - log(mean(u))) - k / 2 * sum(log(particular %*% theta))
  model$bend <- function(theta) {
    bend <- matrix(0, length(theta), length(theta))
    bend[own, own] <- 4 * (diag(length(own)) - 1 / length(own)) / tcrossprod(theta[own]) + tcrossprod(1 / totals / sum(theta[own] / totals))
    bend + k / 2 * crossprod(particular / drop(particular %*% theta))
  }
  model
}

# The errors of cells come from such a fit wherever the residual variance has an error above 15%, or
# the genetic one above 30%, which is then kept off zero too.
steadied <- function(fit) {
  model <- fit$model
  if (!is.null(fit$whole) || all(fit$at_bound) || any(fit$theta[model$kind == "variance"] < 0)) return(fit)
  sizes <- vapply(fit$terms, function(term) if (term$source == "") 0 else spread_of(term$genetic) / length(term$places), 0)[model$owner]
  sums <- rbind(sizes == 0, sizes * !has_factors(fit))
  errors <- sqrt(pmax(rowSums(sums %*% fit$spread * sums), 0))
  is_unsure <- rowSums(sums) > 0 & errors >= c(0.15, 0.3) * drop(sums %*% (fit$theta * !fit$at_bound))
  if (!any(is_unsure)) return(fit)
  plain <- if (fit$trial$known) list(penalty = function(theta) 0, bend = function(theta) 0) else moderated(model, fit$records$env)
  genetic <- function(theta) if (is_unsure[2]) max(sum(sums[2, ] * theta), 1e-100) else 1
  model$penalty <- function(theta) plain$penalty(theta) - log(genetic(theta))
  model$bend <- function(theta) plain$bend(theta) + is_unsure[2] * tcrossprod(sums[2, ] / genetic(theta))
  other <- fit_dense(model)
  if (all(abs(sums %*% (other$theta - fit$theta)) <= 1e-2 * sums %*% fit$theta)) fit else replace(fit, names(other), other)
}

with_negative_covariance <- function(fit, effects, model_of) {
  within <- which(vapply(effects, function(term) term$form == "independent", TRUE))
  if (!any(fit$at_bound[within - 1])) return(fit)
  effects[within - 1] <- lapply(effects[within - 1], replace, "form", "symmetric")
  wider <- fit_dense(model_of(effects[-within]))
  if (wider$loglik < fit$loglik + 1e-6) return(fit)
  split <- diag(length(fit$theta))
  for (k in within) split[k - 1, k - 1:0] <- c(1, -1) / ncol(fit$terms[[1]]$x)
  found <- at_parameters(fit$model, drop(split %*% wider$theta), split %*% tcrossprod(wider$spread, split))
  replace(found, "at_bound", list(drop((split != 0) %*% !wider$at_bound) == 0))
}

genetic_terms <- function(fit) Filter(function(term) term$source != "", fit$terms)

# The same, where a negative covariance leaves no main effect, so that it joins its interaction.
predictable_terms <- function(fit) {
  terms <- genetic_terms(fit)
  negative <- which(vapply(terms, function(term) term$form == "same" && term$own < 0, TRUE))
  for (k in negative) terms[[k]][c("g", "form")] <- list(terms[[k]]$g + terms[[k + 1]]$g, "merged")
  terms[setdiff(seq_along(terms), negative + 1)]
}

linear_sources <- c("additive", "weighted", "load", "large")
sum_sources <- c("large", "load", "homozygous_load")
dominant_sources <- c("dominance", "homozygous_load")

spread_of <- function(kernel) mean(diag(kernel$among)) - mean(kernel$among)

# The variance among individuals that a term's variance of 1 stands for.
size_of <- function(term) if (term$source %in% c("weighted", sum_sources)) spread_of(term$genetic) else mean(diag(term$genetic$among))

residual_variances <- function(fit, theta = fit$theta) {
  if (fit$trial$known) return(fit$records$scale)
  term <- fit$terms[[length(fit$terms)]]
  fit$records$scale * drop(term$x %*% diag(term$parameters$g(theta[term$places])))
}

# Ever richer structures, until another factor no longer lowers AIC.
compared_structures <- function(trial, effects, rows, how_of) {
  fit <- function(gxe) fit_trial(trial, structured(effects, gxe), rows, how_of(gxe))
  fits <- list(cs = fit("cs"))
  sizes <- table(fits$cs$records$env)
  most <- min(sum(sizes) / 10, 1000)
  overall <- function(one) total(Filter(is_shared, genetic_terms(one)), function(term) c(!is_line(term), 1) * spread_of(term$genetic) * mean(term$g))
  inherited <- function(one) overall(one)[1] / max(overall(one)[2], 1e-300)
  ranges <- tapply(fits$cs$records$y, fits$cs$records$env, function(y) diff(range(y)))
  is_owed <- FALSE # the next structure, after one that was passed over
  for (factors in if (min(sizes) >= 5 && min(ranges) > 1e-11 * max(abs(fits$cs$records$y))) 0:8) {
    gxe <- if (factors) paste0("fa", factors) else "diag"
    counts <- vapply(structured(fits$cs$given, gxe), function(term) switch(term$form, factors = term$factors, diagonal = 1, 1 / length(sizes)) * length(sizes), 0)
    count <- round(sum(counts)) + if (trial$known) 0 else if (how_of(gxe)$by_env) length(sizes) else 1
    if (factors >= length(sizes) || (length(sizes) - factors)^2 < length(sizes) + factors || count > if (is_owed) 1000 else most) break
    found <- fit(gxe)
    is_owed <- if (factors) {
      !is_line(effects[[1]]) && inherited(found) < 1 / 4 && inherited(fits$cs) > max(4 * inherited(found), 1 / 4)
    } else {
      shared_variance(found$records, found$model$x) > max(2 * overall(found)[2], mean(found$model$squares) / 10)
    }
    if (is_owed) next
    fits[[gxe]] <- found
    if (factors > 1 && lowest_aic(fits) != gxe) break
  }
  fits
}

lowest_aic <- function(fits) names(which.min(vapply(fits, `[[`, 0, "aic")))

fit_structure <- function(trial, effects, study, rows = TRUE) {
  how_of <- function(gxe) {
    by_env <- if (is.null(study$env_residuals)) gxe != "cs" else study$env_residuals
    list(by_env = by_env, moderated = is.null(study$env_residuals), negative = study$negative && study$gxe == "cs" && !by_env)
  }
  if (study$gxe != "auto") return(fit_trial(trial, structured(effects, study$gxe), rows, how_of(study$gxe)))
  fits <- compared_structures(trial, effects, rows, how_of)
  c(fits[[lowest_aic(fits)]], list(compared = each(names(fits), function(gxe) {
    rows <- frame(gxe, parameters = length(fits[[gxe]]$theta), loglik = fits[[gxe]]$loglik, aic = fits[[gxe]]$aic, chosen = gxe == lowest_aic(fits))
    allowing(rows, loglik = 1e-2, aic = 2e-2)
  })))
}
