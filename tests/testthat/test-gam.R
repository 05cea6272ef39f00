simulated_sites <- function() {
  set.seed(1)
  sites <- data.frame(
    maf = sample(1:4, 400, TRUE) / 8, `eQTL (root)` = rexp(400), two = rep(0:1, 200), flat = 1,
    open = runif(400) < 0.3, chrom = sample(c("1", "2", "10"), 400, TRUE), check.names = FALSE
  )
  sites$picnc <- exp(-5 * sites$maf) + 0.1 * sites$open + rnorm(400, sd = 0.2)
  sites
}

test_that("the model is mgcv's, with knots limited to the distinct values", {
  skip_if_not_installed("mgcv")
  d <- simulated_sites()
  ours <- picnc_gam(d, "picnc", c("maf", "eQTL (root)", "two", "flat"), c("open", "chrom"))
  d$eqtl <- d$`eQTL (root)`
  plain <- summary(mgcv::gam(
    picnc ~ s(maf, bs = "cr", k = 4) + s(eqtl, bs = "cr") + two + open + chrom, data = d
  ))
  expect_equal(ours$terms$term, c("maf", "eQTL (root)", "two", "open", "chrom"))
  expect_equal(ours$terms$F, unname(c(plain$s.table[, "F"], plain$pTerms.table[, "F"])))
  expect_equal(ours$terms$estimate[4], plain$p.table["openTRUE", 1])
  expect_equal(nrow(ours$curves), 150)
})

test_that("bam gives nearly the same curve, and a model may lack splines or factors", {
  skip_if_not_installed("mgcv")
  d <- simulated_sites()
  large <- picnc_gam(d, "picnc", "maf", large = TRUE)
  expect_equal(large$method, "bam")
  expect_equal(large$curves$effect, picnc_gam(d, "picnc", "maf")$curves$effect, tolerance = 0.05)
  expect_equal(picnc_gam(d, "picnc", "flat", "open")$terms$kind, "factor")
  expect_error(picnc_gam(d, "picnc", "flat"), "no predictor varies")
})

test_that("terms that others determine are left out, and the user's contrasts change nothing", {
  skip_if_not_installed("mgcv")
  d <- simulated_sites()
  expected <- picnc_gam(d, "picnc", "maf", c("open", "chrom"))$terms
  d <- transform(d, again = maf, closed = !open, first = chrom == "1")
  users <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(users))
  expect_warning(
    found <- picnc_gam(d, "picnc", c("maf", "again"), c("open", "closed", "first", "chrom")),
    "left out again, closed, first"
  )
  expect_equal(found$terms, expected)
})

test_that("an outlier does not hide an effect from bam", {
  skip_if_not_installed("mgcv")
  set.seed(1)
  d <- data.frame(effect = c(5000, runif(2999)))
  d$picnc <- pmin(d$effect, 1) + rnorm(3000, sd = 0.2)
  expect_gt(picnc_gam(d, "picnc", "effect", large = TRUE)$deviance_explained, 0.6)
})
