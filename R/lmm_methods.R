# R's generics, broom's and emmeans' for a fit of picnc_lmm().

coef.picnc_lmm <- function(object, ...) {
  stats::setNames(object$fixed_effects$estimate, object$fixed_effects$effect)
}

fixef.picnc_lmm <- coef.picnc_lmm

vcov.picnc_lmm <- function(object, ...) {
  names <- object$fixed_effects$effect
  matrix(attr(object, "model")$covariance[, , 1], length(names), dimnames = list(names, names))
}

confint.picnc_lmm <- function(object, parm, level = 0.95, ...) {
  table <- object$fixed_effects
  tails <- c(1 - level, 1 + level) / 2
  limits <- table$estimate + outer(table$se * stats::qt(tails[2], table$df), c(-1, 1))
  dimnames(limits) <- list(table$effect, paste(format(100 * tails, trim = TRUE), "%"))
  if (missing(parm)) limits else limits[parm, , drop = FALSE]
}

ranef.picnc_lmm <- function(object, ...) {
  in_order <- function(labels) factor(labels, unique(labels))
  rows <- object$random_effects
  lapply(split(rows, in_order(rows$component)), function(own) {
    as.data.frame(tapply(own$estimate, lapply(own[c("level", "effect")], in_order), sum))
  })
}

VarCorr.picnc_lmm <- function(x, sigma = 1, ...) x$variances

sigma.picnc_lmm <- function(object, ...) {
  rows <- object$variances[object$variances$component == "residual", ]
  if (nrow(rows) != 1) refuse("sigma() needs one residual variance. VarCorr() has this model's.")
  sqrt(rows$variance)
}

logLik.picnc_lmm <- function(object, ...) {
  row <- object$models
  structure(row$loglik, df = row$parameters, nobs = row$records, class = "logLik")
}

fitted.picnc_lmm <- function(object, ...) {
  stats::setNames(object$residuals$fitted, rownames(model.frame(object)))
}

residuals.picnc_lmm <- function(object, ...) {
  stats::setNames(object$residuals$residual, rownames(model.frame(object)))
}

formula.picnc_lmm <- function(x, ...) attr(x, "model")$formula

getCall.picnc_lmm <- function(x, ...) attr(x, "model")$call

model.frame.picnc_lmm <- function(formula, ...) attr(formula, "model")$frame

# With the frame's record of how to evaluate poly() and the like on new rows.
terms.picnc_lmm <- function(x, ...) {
  terms <- attr(x, "model")$fixed
  own <- seq_along(attr(terms, "variables"))
  structure(terms, predvars = attr(attr(model.frame(x), "terms"), "predvars")[own])
}

model.matrix.picnc_lmm <- function(object, ...) {
  all_columns(object, model.frame(object))[, attr(object, "model")$kept, drop = FALSE]
}

# With those that were dropped as aliased.
all_columns <- function(object, frame) {
  stats::model.matrix(stats::delete.response(terms(object)), frame, attr(object, "model")$contrasts)
}

anova.picnc_lmm <- function(object, ...) {
  fits <- list(object, ...)
  if (!all(vapply(fits, inherits, TRUE, "picnc_lmm"))) {
    refuse("anova() takes only fits of picnc_lmm(). Its tests are always of type III.")
  }
  if (length(fits) == 1) return(object$anova)
  fits <- fits[order(vapply(fits, function(fit) fit$models$parameters, 0))]
  x <- lapply(fits, model.matrix)
  for (k in seq_along(fits)[-1]) {
    if (!identical(fits[[k]]$residuals$observed, fits[[1]]$residuals$observed)) {
      refuse("These fits have different records or responses, so they cannot be compared.")
    }
    if (any(colSums(qr.resid(qr(x[[k]]), x[[k - 1]])^2) > 1e-12 * colSums(x[[k - 1]]^2))) {
      refuse("The smaller model has fixed effects that the larger lacks, so no likelihood-ratio ",
             "test applies. Fit both with `reml = FALSE`, and compare their AIC.")
    }
  }
  # REML compares only models with the same fixed effects.
  is_reml <- vapply(fits, function(fit) fit$models$method == "REML", TRUE)
  if (!all(is_reml) || length(unique(x)) > 1) {
    fits[is_reml] <- lapply(fits[is_reml], function(fit) fit_lmm(attr(fit, "model"), FALSE, quiet = TRUE))
  }
  rows <- do.call(rbind, lapply(fits, `[[`, "models"))
  rise <- c(NA, pmax(2 * diff(rows$loglik), 0))
  df <- c(NA, diff(rows$parameters))
  # A factor that is not there fits the noise as it likes, so its loadings count nearly twice.
  added <- pmax(c(0, diff(vapply(fits, function(fit) sum(attr(fit, "record")$details$loadings), 0))) - 3, 0)
  data.frame(
    model = vapply(fits, function(fit) deparse1(formula(fit)), ""), npar = rows$parameters,
    AIC = rows$aic, BIC = rows$bic, logLik = rows$loglik, Chisq = rise, Df = df,
    p = stats::pchisq(rise, replace(df, df == 0, NA) + added, lower.tail = FALSE), method = rows$method
  )
}

predict.picnc_lmm <- function(object, newdata = NULL, random = TRUE, ...) {
  if (...length()) refuse("predict() takes only `newdata`, and `random = FALSE` for the fixed part.")
  model <- attr(object, "model")
  frame <- if (is.null(newdata)) model$frame else new_frame(object, newdata, random)
  x <- all_columns(object, frame)
  values <- drop(x[, model$kept, drop = FALSE] %*% coef(object))
  if (ncol(x) > length(model$kept)) {
    aliases <- qr.coef(qr(model.matrix(object)), all_columns(object, model$frame))
    misses <- abs(x[, model$kept, drop = FALSE] %*% aliases - x)
    values[which(rowSums(misses) > 1e-6 * rowSums(abs(x)))] <- NA
  }
  if (random) values + random_part(object, frame) else values
}

new_frame <- function(object, newdata, random) {
  model <- attr(object, "model")
  parts <- list(fixed = model$fixed, random = if (random) model$random)
  bars <- Filter(Negate(is.null), lapply(parts$random, bar_of))
  coded <- lapply(c(list(model$fixed), lapply(bars, effect_terms)), stats::.getXlevels, model$frame)
  whole <- attr(model$frame, "terms")
  variables <- as.list(attr(whole, "variables"))[-1]
  wanted <- variables %in% frame_variables(parts)[-1]
  right <- Reduce(function(a, b) call("+", a, b), variables[wanted], 1)
  terms <- stats::terms(stats::as.formula(call("~", right), environment(whole)))
  attr(terms, "predvars") <- attr(whole, "predvars")[c(TRUE, wanted)]
  levels <- do.call(c, coded)
  stats::model.frame(terms, newdata, na.action = stats::na.pass, xlev = levels[!duplicated(names(levels))])
}

random_part <- function(object, frame) {
  bars <- Filter(Negate(is.null), lapply(attr(object, "model")$random, bar_of))
  covariates <- do.call(c, lapply(bars, function(bar) as.list(effect_columns(bar, frame))))
  as_label <- function(x) if (is.numeric(x)) sprintf("%.15g", x) else as.character(x)
  components <- attr(object, "record")$details$components
  total <- 0
  for (k in seq_len(NROW(components))) {
    columns <- frame[components$columns[[k]]]
    level <- do.call(paste, c(unname(lapply(columns, as_label)), sep = ":"))
    blups <- as.matrix(ranef(object)[[components$name[k]]])
    factor <- covariates[[c(stats::na.omit(components$factor[k]), "")[1]]]
    place <- match(level, rownames(blups))
    is_whole <- stats::complete.cases(columns)
    if (anyNA(place[is_whole])) {
      warning(picnc_condition("warning", paste0(
        sum(is.na(place[is_whole])), " rows have a new level of '", components$name[k],
        "', taken as average"
      )))
    }
    for (effect in sub("^Intercept$", "(Intercept)", components$effects[[k]])) {
      value <- if (effect == "(Intercept)") 1 else if (is.null(factor)) covariates[[effect]] else
        factor == effect
      total <- total + value * ifelse(is_whole & is.na(place), 0, blups[place, effect])
    }
  }
  total
}

plot.picnc_lmm <- function(x, ...) {
  plot(fitted(x), residuals(x), xlab = "Fitted", ylab = "Residual", ...)
  graphics::abline(h = 0, col = "grey")
  invisible(x)
}

print.picnc_lmm <- function(x, ...) {
  tables <- if (inherits(x, "summary.picnc_lmm")) c("Fixed effects" = "fixed_effects", "Type III tests" = "anova")
  cat("Mixed model by ", x$models$method, ": ", deparse1(formula(x)), "\n", sep = "")
  residual <- attr(x, "model")$residual
  if (!is.null(residual)) cat("Residual: ", deparse1(residual), "\n", sep = "")
  cat(sprintf("%d records; log-likelihood %.3f, AIC %.3f\n", nobs(x), logLik(x), x$models$aic))
  for (title in c("Variances", names(tables))) {
    table <- x[[c(Variances = "variances", tables)[[title]]]]
    if (!nrow(table)) next
    cat("\n", title, "\n", sep = "")
    print(Filter(function(column) !all(column %in% c(NA, "")), table), row.names = FALSE, digits = 5)
  }
  if (is.null(tables)) {
    cat("\nFixed effects\n")
    print(coef(x), digits = 5)
  }
  invisible(x)
}

summary.picnc_lmm <- function(object, ...) {
  table <- object$fixed_effects
  object$coefficients <- matrix(
    unlist(table[c("estimate", "se", "df", "t", "p")]), nrow(table),
    dimnames = list(table$effect, c("Estimate", "Std. Error", "df", "t value", "Pr(>|t|)"))
  )
  structure(object, class = c("summary.picnc_lmm", class(object)))
}

coef.summary.picnc_lmm <- function(object, ...) object$coefficients

tidy.picnc_lmm <- function(x, effects = c("fixed", "ran_pars"), conf.int = FALSE, conf.level = 0.95, ...) {
  effects <- match.arg(effects, c("fixed", "ran_pars", "ran_vals"), several.ok = TRUE)
  fixed <- x$fixed_effects
  limits <- confint(x, level = conf.level)
  parts <- list(
    fixed = data.frame(
      term = fixed$effect, estimate = fixed$estimate, std.error = fixed$se, statistic = fixed$t,
      df = fixed$df, p.value = fixed$p, conf.low = limits[, 1], conf.high = limits[, 2]
    ),
    ran_pars = with(x$variances, {
      is_pair <- !other %in% c(NA, "")
      kind <- ifelse(is.na(variance), "cor", ifelse(is_pair, "cov", "var"))
      name <- paste0(ifelse(effect %in% c(NA, ""), "Observation", effect), ifelse(is_pair, paste0(".", other), ""))
      data.frame(group = component, term = paste0(kind, "__", name),
                 estimate = ifelse(is.na(variance), correlation, variance), std.error = se,
                 conf.low = if (conf.level == 0.95) lower else NA, conf.high = if (conf.level == 0.95) upper else NA)
    }),
    ran_vals = stats::setNames(x$random_effects, c("group", "level", "term", "estimate", "std.error"))
  )[effects]
  columns <- c("group", "level", "term", "estimate", "std.error", "statistic", "df", "p.value",
               if (conf.int) c("conf.low", "conf.high"))
  columns <- intersect(columns, unlist(lapply(parts, names)))
  rows <- Map(function(effect, part) {
    for (column in setdiff(columns, names(part))) part[[column]] <- rep(NA, nrow(part))
    data.frame(effect = rep(effect, nrow(part)), part[columns], row.names = NULL)
  }, effects, parts)
  do.call(rbind, unname(rows))
}

glance.picnc_lmm <- function(x, ...) {
  row <- x$models
  data.frame(nobs = row$records, sigma = tryCatch(sigma(x), picnc_error = function(e) NA),
             logLik = row$loglik, AIC = row$aic, BIC = row$bic,
             df.residual = row$records - row$parameters)
}

recover_data.picnc_lmm <- function(object, data = NULL, ...) {
  terms <- stats::delete.response(terms(object))
  if (is.null(data)) data <- attr(object, "model")$predictors
  emmeans::recover_data(getCall(object), terms, NULL, data = data, ...)
}

emm_basis.picnc_lmm <- function(object, trms, xlev, grid, ...) {
  model <- attr(object, "model")
  x <- all_columns(object, stats::model.frame(trms, grid, na.action = stats::na.pass, xlev = xlev))
  # Satterthwaite's: each further layer gives one independent part of the variance's own error.
  freedom <- function(k, dfargs) {
    forms <- apply(dfargs$covariance, 3, function(layer) sum(k * (layer %*% k)))
    2 * forms[1]^2 / sum(forms[-1]^2)
  }
  list(
    X = x, bhat = replace(rep(NA, ncol(x)), model$kept, coef(object)), V = vcov(object),
    nbasis = estimability::nonest.basis(all_columns(object, model$frame)),
    dffun = structure(freedom, mesg = "satterthwaite"), dfargs = model["covariance"]
  )
}
