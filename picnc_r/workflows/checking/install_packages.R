# Installs those of the packages named on the command line that are missing. Never fails.
is_absent <- function(package) !suppressMessages(requireNamespace(package, quietly = TRUE))
wanted <- Filter(is_absent, commandArgs(trailingOnly = TRUE))
if (!length(wanted)) quit()
cat("Installing the R packages", paste(wanted, collapse = ", "), "\n")

# The user's own mirror or, if none is set, the first that R lists.
if ("@CRAN@" %in% getOption("repos")) utils::chooseCRANmirror(ind = 1, local.only = TRUE)
options(timeout = 15)
if (!nrow(suppressWarnings(utils::available.packages()))) {
  cat("CRAN cannot be reached, so they are left out. Run `picnc setup` when it can.\n")
  quit()
}
options(timeout = 600, Ncpus = max(1, parallel::detectCores(), na.rm = TRUE))

target <- .libPaths()[1]
if (file.access(target, 2) != 0) {
  target <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]][1])
  dir.create(target, recursive = TRUE, showWarnings = FALSE)
  .libPaths(c(target, .libPaths()))
}
for (package in wanted) {
  try(if (package == "limma") {
    if (is_absent("BiocManager")) utils::install.packages("BiocManager", lib = target)
    BiocManager::install(package, lib = target, update = FALSE, ask = FALSE)
  } else {
    utils::install.packages(package, lib = target)
  })
}
