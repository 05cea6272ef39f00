example <- function(name) system.file("extdata", name, package = "picnc")

test_that("a stored run of format 1 opens, prints and plots", {
  run <- read_picnc(example("gblup"))
  expect_identical(run$variances$component, c("additive", "residual"))
  expect_type(run$variances$at_boundary, "logical")
  expect_output(print(run), "\\$predictions +140 x")
  expect_output(print(summary(run)), "variances")
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  expect_identical(plot(run), run)
  expect_error(read_picnc(tempdir()), "not a picnc run")
})

test_that("data frames go to the command line and come back, with names as typed", {
  skip_if(!nzchar(Sys.which("picnc")), "the picnc command is not on the PATH")
  hybrids <- read.delim(example("hybrids.tsv"))
  odd <- c("007", "NA", "=1+1", "$(exit 1)", "a \"b\"", "1e5", "\u00e9")
  hybrids$hybrid[seq_along(odd)] <- odd
  names(hybrids)[4] <- "yield, t'ha; 15%"
  parents <- as.matrix(read.delim(example("parents.tsv"), row.names = 1))
  run <- picnc_gblup(phenotypes = hybrids, genotypes = parents, id = "hybrid", engine = "fast",
                     parents = c("line", "tester"), trait = names(hybrids)[4], quiet = TRUE,
                     dominance = FALSE, percentile = 0, out = tempfile("with space"))
  expect_setequal(run$predictions$id, hybrids$hybrid)
  expect_equal(run$variances$variance, read_picnc(example("gblup"))$variances$variance, tolerance = 1e-6)
  new <- parents[rep(run$combining_abilities$parent[1], 2), ]
  rownames(new) <- c("007", "twin")
  found <- predict(run, new, quiet = TRUE)
  expect_identical(found$id, rownames(new))
  expect_gt(found$predicted[1], mean(run$predictions$predicted))
  expect_error(picnc_gblup(phenotypes = hybrids, genotypes = parents, trait = "absent"), "no column")
})

test_that("the weights of an index may be a named vector", {
  expect_identical(option_words("index", c(yield = 2, DON = 1)), c("--index=yield=2", "--index=DON=1"))
})
