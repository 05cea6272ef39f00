skip_if_not_installed("ranger")

set.seed(1)
x <- matrix(rnorm(4000), 500, dimnames = list(NULL, letters[1:8]))
y <- factor(x[, "c"] + rnorm(500, sd = 0.5) > 0.8)

test_that("it is the paper's call to ranger", {
  weights <- 1 / table(y)[y]
  ours <- picnc_forest(x, y, weights, trees = 10, tree_sites = 200, always_split = "a")$fit
  plain <- ranger::ranger(
    x = x, y = y, probability = TRUE, num.trees = 10, case.weights = weights, mtry = 2,
    sample.fraction = 200 / 500, min.node.size = 100, always.split.variables = "a",
    seed = unrelated_seed(1)
  )
  expect_identical(ours$forest$split.values, plain$forest$split.values)
})

test_that("nearby seeds share no tree, and 0 is a seed", {
  roots <- function(seed) picnc_forest(x, y, trees = 8, seed = seed)$fit$forest$split.values
  expect_length(intersect(roots(1), roots(2)), 0)
  expect_identical(roots(0), roots(0))
})

test_that("always-split columns anywhere keep their own importance and number", {
  importance <- picnc_forest(x, y, trees = 200, always_split = c("h", "f"), node_size = 10,
                             importance = TRUE)$importance
  expect_named(importance, colnames(x))
  expect_lt(max(abs(importance[-3])), 0.05 * importance[["c"]])
  trees <- picnc_forest(x, y, trees = 5, always_split = "c")$trees
  expect_equal(trees$feature[cumsum(trees$sizes) - trees$sizes + 1], rep(2, 5))
})

test_that("factors are refused", {
  expect_error(picnc_forest(data.frame(f = factor(c("a", "b"))), 1:2), "must be numeric")
})
