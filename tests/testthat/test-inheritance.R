small_cross <- function() {
  set.seed(1)
  samples <- data.frame(
    sample = paste0("s", 1:12), genotype = rep(c("A", "B-1", "A x B"), each = 4),
    mother = rep(c("A", NA, "A"), each = 4), father = rep(c("A", NA, "B-1"), each = 4)
  )
  profiles <- matrix(rnorm(12 * 30), 12, dimnames = list(samples$sample, paste0("f", 1:30)))
  profiles[9:12, 1] <- profiles[9:12, 1] + 10
  profiles[1:4, 2] <- profiles[1:4, 2] + 10
  list(samples = samples, profiles = profiles)
}

test_that("labels are the sum of two signed calls, with samples aligned by name", {
  skip_if_not_installed("limma")
  d <- small_cross()
  labels <- picnc_inheritance(d$profiles[12:1, ], d$samples, alpha = 0.01)$labels
  expect_equal(labels[1:3, "A x B"], c(f1 = 2, f2 = -1, f3 = 0))
})

test_that("missing values give what plain limma gives", {
  skip_if_not_installed("limma")
  d <- small_cross()
  d$profiles[2, 5] <- NA
  d$profiles[5:8, 6] <- NA
  design <- diag(3)[rep(1:3, each = 4), ]
  plain <- suppressWarnings(limma::lmFit(t(d$profiles), design))
  plain <- limma::contrasts.fit(plain, cbind(c(-1, 0, 1), c(0, -1, 1)))
  prior <- limma::fitFDist(plain$sigma^2, plain$df.residual) # the same in every version of limma
  variance <- (prior$df2 * prior$scale + plain$df.residual * plain$sigma^2) /
    (prior$df2 + plain$df.residual)
  if (is.infinite(prior$df2)) variance <- prior$scale
  ours <- picnc_inheritance(d$profiles, d$samples)
  expect_equal(unname(ours$t), unname(plain$coefficients / plain$stdev.unscaled / sqrt(variance)))
  expect_true(is.na(ours$labels["f6", 1]))
})

test_that("gaps beside a covariate give lm's errors, and no label where they confound it", {
  skip_if_not_installed("limma")
  d <- small_cross()
  d$samples$day <- factor(rep(1:4, 3))
  d$profiles <- d$profiles + 5 * rep(1:4, 3)
  d$profiles[1, 3] <- NA
  d$profiles[c(1, 2, 7, 8, 11, 12), 4] <- NA
  ours <- picnc_inheritance(d$profiles, d$samples, covariates = "day")
  plain <- lm(d$profiles[, 3] ~ relevel(factor(genotype), "A x B") + day, d$samples)
  unscaled <- sqrt(diag(summary(plain)$cov.unscaled))[2:3]
  expect_equal(unname(ours$fit$stdev.unscaled[3, ]), unname(unscaled))
  expect_equal(unname(is.na(ours$diff[4, ])), c(TRUE, FALSE))
  expect_true(is.na(ours$labels[4, 1]))
})

test_that("a covariate confounded with genotype is refused", {
  skip_if_not_installed("limma")
  d <- small_cross()
  d$samples$day <- d$samples$genotype
  expect_error(picnc_inheritance(d$profiles, d$samples, covariates = "day"), "confounded")
})
