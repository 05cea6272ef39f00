# A genomic relationship matrix from AGHmatrix that is right with missing or expected calls too.
picnc_kinship <- function(dosages, method = c("VanRaden", "Vitezica"), heterozygosity = NULL) {
  need_package("AGHmatrix")
  method <- match.arg(method)
  dosages <- as.matrix(dosages)
  if (!is.numeric(dosages) || any(dosages < 0 | dosages > 2, na.rm = TRUE)) {
    stop("`dosages` must be numbers from 0 to 2, with NA for missing calls.", call. = FALSE)
  }
  if (!any(dosages > 1, na.rm = TRUE)) {
    stop("`dosages` has no value above 1. Double inbred lines that are coded 0/1.", call. = FALSE)
  }
  sums <- kinship_sums(dosages, method, heterozygosity, keep_fit = TRUE)
  if (sums$scale == 0) stop("No marker varies among these individuals.", call. = FALSE)
  kinship <- sums$products / sums$scale
  dimnames(kinship) <- list(rownames(dosages), rownames(dosages))
  list(kinship = kinship, scale = sums$scale, whole_markers = sums$whole_markers, fit = sums$fit)
}

# Numerator and denominator, which add up over blocks of markers. AGHmatrix counts alleles only in
# whole calls, so it gets the markers that have nothing else, and the others follow its formula.
kinship_sums <- function(dosages, method, heterozygosity = NULL, keep_fit = FALSE) {
  p <- colMeans(dosages, na.rm = TRUE) / 2
  p[is.nan(p)] <- 0
  scales <- (2 * p * (1 - p))^(if (method == "VanRaden") 1 else 2)
  odd <- dosages != floor(dosages)
  if (!is.null(heterozygosity)) odd <- odd | abs(heterozygosity - (dosages == 1)) > 1e-9
  whole <- colSums(odd) %in% 0
  products <- matrix(0, nrow(dosages), nrow(dosages))
  fit <- NULL
  if (sum(scales[whole]) > 0) {
    calls <- if (all(whole)) dosages else dosages[, whole, drop = FALSE]
    utils::capture.output(
      fit <- AGHmatrix::Gmatrix(calls, method = method, missingValue = NA, integer = FALSE)
    )
    products <- fit * sum(scales[whole])
  }
  if (!all(whole)) {
    x <- dosages[, !whole, drop = FALSE]
    p <- rep(p[!whole], each = nrow(x))
    codes <- x - 2 * p
    if (method == "Vitezica") {
      h <- if (is.null(heterozygosity)) 1 - abs(x - 1) else heterozygosity[, !whole, drop = FALSE]
      codes <- h + (2 * p - 1) * x - 2 * p^2
    }
    codes[is.na(codes)] <- 0
    products <- products + tcrossprod(codes)
  }
  if (!keep_fit) fit <- NULL
  list(products = products, scale = sum(scales), whole_markers = sum(whole), fit = fit)
}

# The relationship matrix A of a pedigree, from AGHmatrix. An unknown parent is NA.
picnc_pedigree <- function(id, mother, father) {
  need_package("AGHmatrix")
  parents <- cbind(match(mother, id), match(father, id))
  if (anyDuplicated(id) || any(is.na(parents) != is.na(cbind(mother, father)))) {
    stop("Every individual and every parent needs exactly one row.", call. = FALSE)
  }
  # AGHmatrix reads the name 0 as unknown, so it gets the rows' numbers for names.
  numbered <- data.frame(seq_along(id), replace(parents, is.na(parents), 0L))
  utils::capture.output(fit <- AGHmatrix::Amatrix(numbered))
  order <- match(seq_along(id), as.integer(rownames(fit)))
  list(kinship = matrix(fit[order, order], length(id), dimnames = list(id, id)), fit = fit)
}
