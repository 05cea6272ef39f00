panel <- function() {
  set.seed(2)
  codes <- scale(matrix(rbinom(16000, 2, 0.4), 80, dimnames = list(paste0("L", 1:80), NULL)))
  y <- drop(codes[, 1:100] %*% rnorm(100, sd = 0.1)) + rnorm(80, sd = 0.7)
  # Neighbours in the order of y get opposite signs, so this kernel's variance wants to be negative.
  noise <- (-1)^rank(y) * stats::setNames(rep(1, 80), names(y))
  list(y = y, a = tcrossprod(codes[, 1:100]) / 100, idle = outer(noise, noise))
}

test_that("an interior fit is qgg's, with the true likelihood", {
  skip_if_not_installed("qgg")
  d <- panel()
  fit <- picnc_greml(d$y, d$a)
  expect_equal(fit$variances, fit$uncorrected$variances, tolerance = 1e-4)
  expect_equal(fit$own_steps, 0)
  v <- fit$variances[[1]] * d$a + diag(fit$variances[[2]], 80)
  expect_equal(fit$loglik, -(log(det(v)) + log(sum(solve(v))) + sum(d$y * fit$py)) / 2)
})

test_that("a small scale and a variance at zero change nothing else", {
  skip_if_not_installed("qgg")
  d <- panel()
  alone <- picnc_greml(d$y, d$a)$variances
  expect_equal(picnc_greml(d$y / 100, d$a)$variances * 1e4, alone, tolerance = 1e-5)
  both <- picnc_greml(d$y, list(additive = d$a, idle = d$idle))
  expect_true(both$at_boundary[["idle"]])
  expect_equal(both$variances[names(alone)], alone, tolerance = 1e-5)
})

test_that("rows are matched by name, and missing values are predicted", {
  skip_if_not_installed("qgg")
  d <- panel()
  d$y[1:5] <- NA
  fit <- picnc_greml(d$y, d$a)
  expect_false(anyNA(fit$predicted))
  expect_equal(picnc_greml(rev(d$y), d$a)$predicted[names(d$y)], fit$predicted, tolerance = 1e-6)
})

test_that("faulty input is named", {
  skip_if_not_installed("qgg")
  d <- panel()
  expect_error(picnc_greml(d$y, list(d$a, 2 * d$a)), "duplicates")
  expect_error(picnc_greml(d$y, d$a, x = matrix(1, 80, 2)), "aliased")
  expect_error(picnc_greml(d$y, d$a[-1, -1]), "no row for L1")
  expect_error(picnc_greml(0 * d$y + 1, d$a), "does not vary")
})
