# Relationship matrices, from their definitions.
#
# A kernel has `among`, its matrix among the subjects, and `crosses`, which gives the matrix of some
# pairs of parents `against` the subjects and each pair's `own` entry. If progeny inherit the effect,
# `parents` is its matrix among the genotyped.

# The subjects' rows, from the rows of the genotyped.
of_subjects <- function(population, rows) {
  if (is.null(population$parents)) rows else midparent(rows, population$parents)
}

midparent <- function(rows, pairs) (rows[pairs[, 1], , drop = FALSE] + rows[pairs[, 2], , drop = FALSE]) / 2

linear_kernel <- function(population, parents, ...) {
  against <- t(of_subjects(population, parents))
  crosses <- function(pairs) {
    own <- diag(parents)
    list(against = midparent(against, pairs), own = (own[pairs[, 1]] + own[pairs[, 2]] + 2 * parents[pairs]) / 4)
  }
  list(among = of_subjects(population, against), crosses = crosses, parents = parents, ...)
}

# `codes` are the genotyped by the markers.
marker_kernel <- function(population, codes, weights) {
  used <- sweep(codes[, weights > 0, drop = FALSE], 2, sqrt(weights[weights > 0]), "*")
  effects <- function(loads) weights * drop(crossprod(of_subjects(population, codes), loads))
  linear_kernel(population, tcrossprod(used), effects = effects)
}

# Dosages run from 0 to 2 at any ploidy. In single step they are of the first of the genotyped alone.
frequencies <- function(population) {
  colMeans(if (is.null(population$pedigree)) of_subjects(population, population$dosages) else population$dosages) / 2
}

# VanRaden (2008); or a ready matrix; or a pedigree's; or the two together.
additive_kernel <- function(population) {
  a <- if (is.null(population$pedigree)) population$kinship else tabular_method(population$pedigree, population$ploidy)
  if (is.null(population$dosages)) return(if (!is.null(a)) linear_kernel(population, a))
  p <- frequencies(population)
  of <- function(who) marker_kernel(who, sweep(population$dosages, 2, 2 * p), 0 * p + population$ploidy / 4 / sum(p * (1 - p)))
  if (is.null(a)) of(population) else single_step_kernel(population, a[population$order, population$order], of(list()))
}

# Kerr and others (2012). A gamete's own pairs of alleles are as inbred as its parent's.
tabular_method <- function(pedigree, ploidy) {
  a <- diag(nrow(pedigree))
  for (i in seq_len(nrow(a))) {
    known <- pedigree[i, pedigree[i, ] > 0]
    a[i, seq_len(i - 1)] <- a[seq_len(i - 1), i] <- colSums(a[known, seq_len(i - 1), drop = FALSE]) / 2
    between <- if (length(known) == 2) a[known[1], known[2]] / 2 else 0
    a[i, i] <- 1 + between + sum(a[cbind(known, known)] - 1) * (ploidy - 2) / (4 * (ploidy - 1))
  }
  a
}

# H of Legarra and others (2009). G takes the scale of A22, and a twentieth of A22 itself.
single_step_kernel <- function(population, a, markers) {
  own <- seq_len(nrow(markers$among))
  a22 <- a[own, own]
  slope <- 0.95 * spread_of(list(among = a22)) / spread_of(markers)
  blended <- 0.95 * mean(a22) + slope * (markers$among - mean(markers$among)) + 0.05 * a22
  carried <- t(solve(a22, a[own, ]))
  effects <- function(loads) markers$effects(slope * crossprod(of_subjects(population, carried), loads))
  linear_kernel(population, a + carried %*% tcrossprod(blended - a22, carried), effects = effects)
}

# Vitezica and others (2013) and Endelman and others (2018): -2 (a - p)(b - p), summed over each pair
# of an individual's alleles a and b. A fractional dosage lies between its neighbours.
dominance_codes <- function(population) {
  k <- population$ploidy
  copies <- population$dosages * k / 2
  p <- matrix(frequencies(population), nrow(copies), ncol(copies), byrow = TRUE)
  at <- function(n) -2 * (choose(n, 2) * (1 - p)^2 - n * (k - n) * p * (1 - p) + choose(k - n, 2) * p^2)
  own <- at(floor(copies)) * (1 - copies %% 1) + at(ceiling(copies)) * (copies %% 1)
  gametes <- (copies - k * p) / 2
  of_crosses <- function(pairs) {
    2 * choose(k / 2, 2) / choose(k, 2) * midparent(own, pairs) - 2 * gametes[pairs[, 1], , drop = FALSE] * gametes[pairs[, 2], , drop = FALSE]
  }
  list(subjects = if (is.null(population$parents)) own * !population$unknown else of_crosses(population$parents), of_crosses = of_crosses)
}

# `coding` has the codes of the subjects, and a function for those of crosses.
coded_kernel <- function(coding, weights) {
  weighed <- t(coding$subjects) * weights
  crosses <- function(pairs) {
    theirs <- coding$of_crosses(pairs)
    list(against = theirs %*% weighed, own = drop(theirs^2 %*% rep_len(weights, ncol(theirs))))
  }
  list(among = coding$subjects %*% weighed, crosses = crosses, effects = function(loads) drop(weighed %*% loads))
}

dominance_kernel <- function(population, additive) {
  if (is.null(population$dosages)) return(dominance_without_markers(population, additive$parents))
  p <- frequencies(population)
  coded_kernel(dominance_codes(population), 1 / choose(population$ploidy, 2) / sum((2 * p * (1 - p))^2))
}

# Cockerham's product of the parents' relationships. Of a cross of lines, a ready matrix says nothing.
dominance_without_markers <- function(population, k) {
  if (is.null(population$parents)) return(list(among = population$dominance_kinship))
  crosses <- function(pairs) {
    between <- function(i, j) k[pairs[, i], population$parents[, j], drop = FALSE]
    list(against = (between(1, 1) * between(2, 2) + between(1, 2) * between(2, 1)) / 4,
         own = (diag(k)[pairs[, 1]] * diag(k)[pairs[, 2]] + k[pairs]^2) / 4)
  }
  list(among = crosses(population$parents)$against, crosses = crosses)
}

gaussian_kernel <- function(additive, bandwidth) {
  distances <- function(k, own = diag(k), theirs = own) pmax(outer(own, theirs, "+") - 2 * k, 0)
  decay <- bandwidth / stats::median(distances(additive$among)[upper.tri(additive$among)])
  crosses <- function(pairs) {
    linear <- additive$crosses(pairs)
    list(against = exp(-decay * distances(linear$against, linear$own, diag(additive$among))), own = 1 + 0 * linear$own)
  }
  list(among = exp(-decay * distances(additive$among)), crosses = crosses, parents = exp(-decay * distances(additive$parents)))
}

# G_CDS of Ramstein and Buckler (2022). A marker without a score has the weight NA.
weighted_kernel <- function(population, weights, percentile) {
  least <- stats::quantile(weights, percentile / 100, na.rm = TRUE)
  weights[is.na(weights) | weights < least * (1 - 1e-13)] <- 0
  c(marker_kernel(population, population$dosages, weights / sum(weights)), markers = sum(weights > 0))
}

# Slopes on sums of the centred dosages. `coefficients` has a column for each sum.
load_kernel <- function(population, coefficients) {
  sums <- sweep(population$dosages, 2, 2 * frequencies(population)) %*% coefficients
  values <- drop(of_subjects(population, sums))
  linear_kernel(population, tcrossprod(sums), values = values, effects = function(loads) drop(cbind(coefficients) %*% crossprod(values, loads)))
}

homozygous_load_kernel <- function(population, coefficients) {
  coding <- dominance_codes(population)
  kernel <- coded_kernel(list(subjects = coding$subjects %*% coefficients, of_crosses = function(pairs) coding$of_crosses(pairs) %*% coefficients), 1)
  values <- drop(coding$subjects %*% coefficients)
  replace(c(kernel, list(values = values)), "effects", list(function(loads) coefficients * sum(values * loads)))
}

# The kernels by which a fit learns how far to trust a score. Each load has an SD of 1.
learned_kernels <- function(population, scores) {
  harm <- (replace(scores, is.na(scores), 0) / max(scores, na.rm = TRUE))^2
  side <- ifelse(is.na(population$sides), sign(0.5 - frequencies(population)), population$sides)
  scaled <- function(kernel_of, coefficients) {
    values <- kernel_of(population, coefficients)$values
    spread <- sqrt(mean((values - mean(values))^2))
    if (spread > 1e-9) kernel_of(population, coefficients / spread)
  }
  is_outbred <- !is.null(population$parents) || mean(abs(population$dosages[!population$unknown] - 1) < 1 - 1 / population$ploidy) > 0.05
  half <- function(weights) weights / sum(weights * pmax(frequencies(population) * (1 - frequencies(population)), 1e-12))
  Filter(length, list(
    weighted = weighted_kernel(population, half(harm^2) + half(harm > 0), 0), load = scaled(load_kernel, harm * side),
    homozygous_load = if (is_outbred) scaled(homozygous_load_kernel, harm)
  ))
}

# A cross has its own hybrid's effect, or the mean of its reciprocal hybrids'.
line_kernel <- function(population) {
  key <- function(pairs) paste(pmin(pairs[, 1], pairs[, 2]), pmax(pairs[, 1], pairs[, 2]))
  crosses <- function(pairs) {
    same <- if (is.null(population$parents)) matrix(0, nrow(pairs), length(population$ids)) else {
      outer(key(pairs), key(population$parents), "==")
    }
    list(against = same / pmax(rowSums(same), 1), own = 1 / pmax(rowSums(same), 1))
  }
  list(among = diag(length(population$ids)), crosses = crosses)
}

centred <- function(k) k - outer(rowMeans(k), colMeans(k), "+") + mean(k)

# The subjects' scores, and a function that gives others' from their kinship with the subjects.
principal_components <- function(additive, count, subjects) {
  if (!count) return(list(scores = matrix(0, subjects, 0), of = function(rows) matrix(0, nrow(rows), 0)))
  found <- eigen(centred(additive$among), symmetric = TRUE)
  loadings <- vapply(seq_len(count), function(k) {
    found$vectors[, k] * sign(found$vectors[which.max(abs(found$vectors[, k])), k]) / sqrt(found$values[k])
  }, found$values)
  colnames(loadings) <- paste0("PC", seq_len(count))
  of <- function(rows) sweep(rows, 2, colMeans(additive$among)) %*% loadings
  list(scores = of(additive$among), of = of, loadings = loadings)
}

witness_kinship <- function(population, dominance) {
  additive <- additive_kernel(population)
  kernels <- c(list(additive = additive), if (dominance) list(dominance = dominance_kernel(population, additive)))
  lapply(kernels, function(kernel) {
    rows <- frame(id = population$ids, structure(kernel$among, dimnames = list(NULL, population$ids)))
    claim(rows, "id", "plain algebra", wide = TRUE)
  })
}
