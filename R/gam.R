picnc_gam <- function(data, response, splines, factors = character(), knots = 10,
                      large = nrow(data) > 50000) {
  need_package("mgcv")
  absent <- setdiff(c(response, splines, factors), names(data))
  if (length(absent)) stop("`data` lacks the columns ", toString(absent), call. = FALSE)
  data <- stats::na.omit(data[c(response, splines, factors)])
  distinct <- vapply(data, function(column) length(unique(column)), 0)
  splines <- splines[distinct[splines] > 1]
  factors <- factors[distinct[factors] > 1]
  if (!length(c(splines, factors))) stop("no predictor varies", call. = FALSE)

  # The formula is made of placeholders, so a column's name is never parsed.
  x <- sprintf("x%d", seq_along(splines))
  f <- sprintf("f%d", seq_along(factors))
  frame <- list2DF(c(data[c(response, splines)], lapply(data[factors], factor)))
  names(frame) <- c("y", x, f)
  k <- pmin(knots, distinct[splines])
  curved <- k >= 3  # a cubic regression spline needs three knots
  smooths <- sprintf("s(%s, bs = \"cr\", k = %d)", x, k)
  formula <- stats::reformulate(c(ifelse(curved, smooths, x), f), "y")
  fit <- if (large) {
    mgcv::bam(formula, data = frame, discrete = any(curved))
  } else {
    mgcv::gam(formula, data = frame)
  }

  tables <- summary(fit)
  labels <- c(ifelse(curved, sprintf("s(%s)", x), x), f)
  tests <- rbind(tables$s.table[, -2, drop = FALSE], tables$pTerms.table)[labels, , drop = FALSE]
  coefficient <- c(x, vapply(f, function(name) {
    if (nlevels(frame[[name]]) == 2) paste0(name, levels(frame[[name]])[2]) else ""
  }, ""))
  effects <- tables$p.table[match(coefficient, rownames(tables$p.table)), , drop = FALSE]
  terms <- data.frame(
    term = c(splines, factors),
    kind = c(ifelse(curved, "spline", "linear"), rep("factor", length(f))),
    df = tests[, 1], F = tests[, 2], p = tests[, 3], estimate = effects[, 1], se = effects[, 2],
    row.names = NULL
  )
  curves <- Map(function(name, label, term) {
    cbind(term = term, gam_curve(fit, frame, name, label))
  }, x, labels[seq_along(x)], splines)
  list(
    terms = terms, curves = do.call(rbind, unname(curves)), n = nrow(frame),
    deviance_explained = tables$dev.expl, formula = deparse1(formula),
    method = class(fit)[1], fit = fit
  )
}

# One term's effect along its range, centred on the data.
gam_curve <- function(fit, frame, name, label, points = 50) {
  grid <- frame[rep(1, points), , drop = FALSE]
  grid[[name]] <- seq(min(frame[[name]]), max(frame[[name]]), length.out = points)
  if (label == name) {
    centred <- grid[[name]] - mean(frame[[name]])
    se <- abs(centred) * sqrt(stats::vcov(fit)[name, name])
    return(data.frame(x = grid[[name]], effect = centred * stats::coef(fit)[[name]], se = se))
  }
  predicted <- mgcv::predict.gam(fit, grid, type = "terms", se.fit = TRUE)
  effect <- unname(predicted$fit[, label])
  if (inherits(fit, "bam")) { # which centres on the distinct values
    effect <- effect - mean(stats::approx(grid[[name]], effect, frame[[name]], rule = 2)$y)
  }
  data.frame(x = grid[[name]], effect = effect, se = unname(predicted$se.fit[, label]))
}
