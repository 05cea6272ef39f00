picnc_inheritance <- function(profiles, samples, alpha = 0.05, covariates = character(),
                              correlated = FALSE) {
  need_package("limma")
  absent <- setdiff(c("genotype", "mother", "father", covariates), names(samples))
  if (length(absent)) stop("`samples` lacks the columns ", toString(absent), call. = FALSE)
  profiles <- profiles_of_samples(as.matrix(profiles), samples)
  genotype <- as.character(samples$genotype)
  genotypes <- unique(genotype)
  crosses <- crosses_with_parents(samples, genotypes)

  design <- outer(genotype, genotypes, "==") + 0
  for (name in covariates) {
    level <- as.character(samples[[name]])
    design <- cbind(design, outer(level, unique(level)[-1], "==") + 0)
  }
  if (!limma::is.fullrank(design)) {
    stop("the covariates are confounded with genotype or with each other", call. = FALSE)
  }
  n <- nrow(crosses)
  contrasts <- matrix(0, ncol(design), 2 * n)
  contrasts[cbind(match(crosses$genotype, genotypes), seq_len(2 * n))] <- 1
  contrasts[cbind(match(c(crosses$mother, crosses$father), genotypes), seq_len(2 * n))] <- -1
  colnames(contrasts) <- paste(crosses$genotype, "-", c(crosses$mother, crosses$father))

  of_genotypes <- fit_with_gaps(t(profiles), design)
  fit <- limma::contrasts.fit(of_genotypes, contrasts)
  if (length(covariates)) fit <- exact_with_gaps(fit, is.na(profiles), design, contrasts)
  # From limma 3.62, missing values would otherwise switch eBayes() to another prior.
  has_legacy <- "legacy" %in% names(formals(limma::eBayes))
  fit <- if (has_legacy) limma::eBayes(fit, legacy = TRUE) else limma::eBayes(fit)
  if (correlated) {
    fit$df.total <- pmin(fit$df.total, pooled_freedom(of_genotypes, profiles))
    fit$p.value <- 2 * stats::pt(-abs(fit$t), fit$df.total)
  }
  p_bh <- fit$p.value
  for (j in seq_len(2 * n)) p_bh[, j] <- stats::p.adjust(p_bh[, j], "BH")
  calls <- sign(fit$t) * (p_bh < alpha)
  labels <- calls[, seq_len(n), drop = FALSE] + calls[, n + seq_len(n), drop = FALSE]
  colnames(labels) <- crosses$genotype
  list(
    labels = labels, crosses = crosses, diff = fit$coefficients, t = fit$t, p = fit$p.value,
    p_bh = p_bh, df_prior = fit$df.prior, s2_prior = fit$s2.prior, fit = fit
  )
}

# Satterthwaite's degrees of freedom of the features' mean variance, which is all that moderation can
# lend. limma counts the features as independent, but a sample's amount, for one, moves them together.
pooled_freedom <- function(fit, profiles) {
  df <- max(fit$df.residual)
  left <- profiles - tcrossprod(fit$design, replace(fit$coefficients, is.na(fit$coefficients), 0))
  left[is.na(left)] <- 0
  left <- left[, colSums(left^2) > 1e-20, drop = FALSE]
  count <- ncol(left)
  if (count < 2 || df < 2) return(Inf)
  squares <- sum(tcrossprod(sweep(left, 2, sqrt(colSums(left^2)), "/"))^2)
  beyond_chance <- ((squares - count) / (count * (count - 1)) - 1 / df) / (1 - 1 / df)
  df * count / (1 + (count - 1) * max(beyond_chance, 0))
}

profiles_of_samples <- function(profiles, samples) {
  if (is.null(rownames(profiles)) || is.null(samples[["sample"]])) {
    if (nrow(profiles) != nrow(samples)) {
      stop("`profiles` needs one row for each row of `samples`", call. = FALSE)
    }
    return(profiles)
  }
  rows <- match(as.character(samples[["sample"]]), rownames(profiles))
  if (anyNA(rows)) {
    lost <- utils::head(samples[["sample"]][is.na(rows)])
    stop("`profiles` has no row for the samples ", toString(lost), call. = FALSE)
  }
  profiles[rows, , drop = FALSE]
}

crosses_with_parents <- function(samples, genotypes) {
  crosses <- unique(data.frame(lapply(samples[c("genotype", "mother", "father")], as.character)))
  crosses <- crosses[
    crosses$mother %in% genotypes & crosses$father %in% genotypes &
      crosses$mother != crosses$genotype, ,
    drop = FALSE
  ]
  if (!nrow(crosses)) stop("no hybrid has both of its parents in `samples`", call. = FALSE)
  if (anyDuplicated(crosses$genotype)) stop("a hybrid has two sets of parents", call. = FALSE)
  rownames(crosses) <- NULL
  crosses
}

# A function of some rows, which gives NULL if the design needs them. `root` is Cholesky's of their
# residuals' covariance. Without them the coefficients' covariance gains crossprod(added) (Woodbury).
leaving_out <- function(design) {
  reach <- design %*% chol2inv(chol(crossprod(design)))
  function(rows) {
    own <- reach[rows, , drop = FALSE]
    free <- diag(length(rows)) - tcrossprod(own, design[rows, , drop = FALSE])
    root <- tryCatch(chol(free), error = function(e) NULL)
    if (is.null(root) || min(diag(root)) < 1e-3) return(NULL)
    list(root = root, added = backsolve(root, own, transpose = TRUE))
  }
}

# One missing value makes lmFit decompose the design again for every feature. The result is the
# same if each gap holds the value that leaves it no residual (Yates 1933). Only the features whose
# gaps hide a whole effect take the slow path.
fit_with_gaps <- function(levels, design) {
  filled <- replace(levels, is.na(levels), 0)
  gaps <- which(rowSums(is.na(levels)) > 0)
  if (!length(gaps)) return(limma::lmFit(filled, design))
  without <- leaving_out(design)
  residuals <- qr.resid(qr(design), t(filled[gaps, , drop = FALSE]))
  added <- matrix(NA_real_, length(gaps), ncol(design))
  for (k in seq_along(gaps)) {
    rows <- which(is.na(levels[gaps[k], ]))
    if (is.null(rest <- without(rows))) next
    filled[gaps[k], rows] <- -chol2inv(rest$root) %*% residuals[rows, k]
    added[k, ] <- colSums(rest$added^2)
  }
  fit <- limma::lmFit(filled, design)
  df <- fit$df.residual - unname(rowSums(is.na(levels)))
  fit$sigma <- fit$sigma * sqrt(fit$df.residual / replace(df, df <= 0, NA))
  fit$df.residual <- df
  fit$stdev.unscaled[gaps, ] <- sqrt(fit$stdev.unscaled[gaps, ]^2 + added)
  fit$Amean <- rowMeans(levels, na.rm = TRUE)
  gaps <- gaps[is.na(added[, 1])]
  if (!length(gaps)) return(fit)
  slow <- withCallingHandlers(
    limma::lmFit(levels[gaps, , drop = FALSE], design),
    warning = function(w) {
      if (grepl("Partial NA", conditionMessage(w))) invokeRestart("muffleWarning")
    }
  )
  for (name in c("coefficients", "stdev.unscaled")) fit[[name]][gaps, ] <- slow[[name]]
  for (name in c("sigma", "df.residual", "Amean")) fit[[name]][gaps] <- slow[[name]]
  fit
}

# With covariates, contrasts.fit() only approximates the standard errors of a feature with gaps,
# and reports a contrast even where the gaps leave it confounded with a covariate.
exact_with_gaps <- function(fit, missing, design, contrasts) {
  gaps <- which(colSums(missing) > 0)
  patterns <- vapply(gaps, function(feature) toString(which(missing[, feature])), "")
  without <- leaving_out(design)
  whole <- colSums(contrasts * solve(crossprod(design), contrasts))
  for (features in split(gaps, patterns)) {
    if (!is.null(rest <- without(which(missing[, features[1]])))) {
      unscaled <- sqrt(whole + colSums((rest$added %*% contrasts)^2))
      fit$stdev.unscaled[features, ] <- rep(unscaled, each = length(features))
      next
    }
    parts <- eigen(crossprod(design[!missing[, features[1]], , drop = FALSE]), symmetric = TRUE)
    seen <- parts$values > 1e-8
    along <- crossprod(parts$vectors, contrasts)
    unscaled <- sqrt(colSums(along[seen, , drop = FALSE]^2 / parts$values[seen]))
    confounded <- colSums(along[!seen, , drop = FALSE]^2) > 1e-12
    fit$stdev.unscaled[features, ] <- rep(replace(unscaled, confounded, NA), each = length(features))
    fit$coefficients[features, confounded] <- NA
  }
  fit
}
