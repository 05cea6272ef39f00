trial <- function(sites) {
  set.seed(3)
  markers <- cbind(matrix(rbinom(3000, 2, 0.5), 300), 0)
  site <- rep_len(seq_len(sites), 300)
  truth <- 2 * markers[, 1] + 2 * (site %% 2)
  y <- replace(truth + rnorm(300, sd = 0.5), 251:300, NA)
  list(markers = markers, y = y, factors = data.frame(site = site), truth = truth[251:300])
}

test_that("forests predict the rows without a value, from markers and factors", {
  skip_if_not_installed("randomForest")
  d <- trial(4)
  result <- picnc_random_forest(d$markers, d$y, d$factors, bagging = TRUE, trees = 30, seed = 1)
  expect_gt(cor(result$predicted[251:300], d$truth), 0.95)
  expect_equal(result$fit$mtry, 11)
  expect_length(result$fit$y, 250)
})

test_that("a factor may have more levels than randomForest allows", {
  skip_if_not_installed("randomForest")
  d <- trial(60)
  expect_length(picnc_random_forest(d$markers, d$y, d$factors, trees = 5)$predicted, 300)
})

test_that("boosting is repeatable, and quiet about a constant marker", {
  skip_if_not_installed("gbm")
  d <- trial(4)
  expect_silent(result <- picnc_boosting(d$markers, d$y, d$factors, trees = 50, seed = 1))
  expect_gt(cor(result$predicted[251:300], d$truth), 0.95)
  again <- picnc_boosting(d$markers, d$y, d$factors, trees = 50, seed = 1)
  expect_identical(again$predicted, result$predicted)
})
