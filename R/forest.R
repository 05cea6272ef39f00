picnc_forest <- function(x, y, weights = NULL, trees = 1000, tree_sites = 50000, draws = NULL,
                         always_split = NULL, mtry = NULL, node_size = 100, importance = FALSE,
                         seed = 1, threads = 1) {
  need_package("ranger")
  if (!is.matrix(x)) x <- as.matrix(x)
  if (!is.numeric(x)) {
    stop("x must be numeric: ranger matches factor levels by code, not by name.", call. = FALSE)
  }
  if (is.null(colnames(x))) colnames(x) <- paste0("x", seq_len(ncol(x)))
  always <- if (is.character(always_split)) match(always_split, colnames(x)) else always_split
  if (anyNA(always)) stop("always_split names a column that x lacks.", call. = FALSE)
  # ranger skips and shadows the wrong columns unless the always-split ones come first.
  columns <- c(always, setdiff(seq_len(ncol(x)), always))
  if (is.unsorted(columns)) x <- x[, columns, drop = FALSE]
  others <- ncol(x) - length(always)
  if (others == 0) {
    always <- NULL
    mtry <- ncol(x)
  }
  if (is.null(mtry)) mtry <- max(1, others %/% 3)
  inbag <- if (!is.null(draws)) lapply(seq_len(ncol(draws)), \(i) tabulate(draws[, i], nrow(x)))
  fit <- ranger::ranger(
    x = x, y = if (is.factor(y)) droplevels(y) else y, probability = is.factor(y),
    num.trees = if (is.null(draws)) trees else ncol(draws), inbag = inbag,
    case.weights = weights, sample.fraction = min(1, (tree_sites + 0.5) / nrow(x)),
    mtry = mtry, min.node.size = node_size,
    always.split.variables = if (length(always)) colnames(x)[seq_along(always)],
    importance = if (importance) "impurity_corrected" else "none", write.forest = !importance,
    oob.error = FALSE, seed = unrelated_seed(seed), num.threads = threads, verbose = FALSE
  )
  if (importance) return(list(fit = fit, importance = fit$variable.importance[order(columns)]))
  arrays <- picnc_forest_arrays(fit, levels(y))
  splits <- arrays$feature >= 0
  arrays$feature[splits] <- as.integer(columns[arrays$feature[splits] + 1] - 1)
  list(fit = fit, trees = arrays)
}

# ranger seeds tree i with i * seed, so small seeds share trees, and it takes 0 as "random".
unrelated_seed <- function(seed) {
  modulus <- 2147483647
  for (round in 1:4) seed <- (seed * 48271 + 1013904223) %% modulus
  seed + (seed %% 2 == 0)
}

picnc_forest_arrays <- function(fit, classes = fit$forest$levels) {
  forest <- fit$forest
  children <- function(side) unlist(lapply(forest$child.nodeIDs, `[[`, side))
  left <- children(1)
  leaf <- left == 0
  stopifnot(children(2)[!leaf] == left[!leaf] + 1)
  threshold <- unlist(forest$split.values)
  value <- matrix(threshold * leaf)
  if (forest$treetype == "Probability estimation") {
    # ranger orders a leaf's shares by each class's first appearance in the data.
    seen <- if (is.null(forest$levels)) forest$class.values else forest$levels[forest$class.values]
    if (is.null(classes)) classes <- sort(seen)
    counts <- unlist(forest$terminal.class.counts, recursive = FALSE)[leaf]
    shares <- matrix(unlist(counts), ncol = length(seen), byrow = TRUE)
    value <- matrix(0, length(leaf), length(classes))
    value[leaf, match(seen, classes)] <- shares
  }
  list(
    sizes = lengths(forest$split.values),
    feature = as.integer(ifelse(leaf, -1, unlist(forest$split.varIDs))),
    threshold = threshold * !leaf,
    left = as.integer(left),
    value = value
  )
}
