# Simulates the inputs in this folder, and stores what qgg, AGHmatrix and e1071 make of them.
# It calls the packages plainly, without any of picnc's code. Run it here: Rscript make.R
set.seed(1)
save_table <- function(table, name) {
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
save_matrix <- function(values, name) {
  save_table(data.frame(id = rownames(values), signif(values, 10)), name)
}
standard <- function(values) drop(scale(values))

# Inputs: 40 individuals at 60 markers, each in three environments but for twelve gaps.
n <- 40
ids <- sprintf("L%02d", seq_len(n))
dosages <- sapply(runif(60, 0.2, 0.8), function(p) rbinom(n, 2, p))
dimnames(dosages) <- list(ids, sprintf("m%02d", 1:60))
save_matrix(dosages, "genotypes")

genetic <- function() {
  standard(dosages %*% rnorm(60)) + standard((dosages == 1) %*% rnorm(60))
}
main <- genetic()
trial <- do.call(rbind, lapply(1:3, function(k) {
  y <- 10 + k + main + 0.7 * genetic() + rnorm(n, sd = 0.7)
  data.frame(id = ids, env = paste0("E", k), y = round(y, 3))
}))
trial <- trial[-sample(n + seq_len(2 * n), 12), ]
save_table(trial, "trial")

features <- matrix(round(rnorm(n * 5), 3), n, dimnames = list(NULL, paste0("x", 1:5)))
regression <- data.frame(y = round(50 + 3 * features[, 1] + rnorm(n), 3), features)
save_table(regression, "regression")

# AGHmatrix: both kinships.
additive <- AGHmatrix::Gmatrix(dosages, method = "VanRaden")
dominance <- AGHmatrix::Gmatrix(dosages, method = "Vitezica")
save_matrix(additive, "aghmatrix-additive")
save_matrix(dominance, "aghmatrix-dominance")

# qgg: one environment with one kernel and with two, then all with their interactions.
greml <- function(model, records, terms) {
  same_env <- outer(records$env, records$env, "==")
  a <- additive[records$id, records$id]
  d <- dominance[records$id, records$id]
  kernels <- list(
    additive = a, dominance = d, "additive:env" = a * same_env, "dominance:env" = d * same_env
  )[terms]
  x <- 1 * outer(records$env, unique(records$env), "==")
  fit <- qgg::greml(y = records$y, X = x, GRM = kernels, tol = 1e-10)
  # qgg's answer is the REML optimum only where no variance is at its bound.
  stopifnot(fit$theta > 0.01)
  genetic <- Reduce(`+`, Map(function(k, v) v * k %*% fit$Py, kernels, head(fit$theta, -1)))
  list(
    variances = data.frame(model, component = c(terms, "residual"), variance = signif(fit$theta, 10)),
    predictions = data.frame(model, records[1:2], predicted = signif(x %*% fit$b + genetic, 10))
  )
}
first <- trial[trial$env == "E1", ]
fits <- list(
  greml("additive", first, "additive"),
  greml("dominance", first, c("additive", "dominance")),
  greml("trial", trial, c("additive", "dominance", "additive:env", "dominance:env"))
)
for (part in c("variances", "predictions")) {
  save_table(do.call(rbind, lapply(fits, `[[`, part)), paste0("qgg-", part))
}

# e1071: trained on 30 rows, for the other ten. The classifier has the settings of the paper's CMA.
train <- 1:30
high <- factor(regression$y > 50)
classifier <- e1071::svm(features[train, ], high[train],
  kernel = "linear", cost = 100, scale = FALSE, tolerance = 1e-8
)
decision <- attr(predict(classifier, features[-train, ], decision.values = TRUE), "decision.values")
save_table(data.frame(
  predicted = signif(predict(e1071::svm(features[train, ], regression$y[train]), features[-train, ]), 10),
  decision = signif(c(decision) * if (colnames(decision) == "TRUE/FALSE") 1 else -1, 10)
), "e1071")

packages <- c("base", "qgg", "AGHmatrix", "e1071")
versions <- vapply(packages, function(name) format(packageVersion(name)), "")
save_table(data.frame(package = packages, version = versions), "versions")
