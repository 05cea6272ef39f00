# Installs those of the packages named on the command line that are missing. Never fails.
is_absent <- function(package) !suppressMessages(requireNamespace(package, quietly = TRUE))
wanted <- Filter(is_absent, commandArgs(trailingOnly = TRUE))
if (!length(wanted)) quit()
cat("Installing the R packages", toString(wanted), "\n")

# The user's own mirror or, if none is set, the first that R lists.
if ("@CRAN@" %in% getOption("repos")) utils::chooseCRANmirror(ind = 1, local.only = TRUE)
options(timeout = 15)
offered <- tryCatch(suppressWarnings(utils::available.packages()), error = function(e) NULL)
if (!NROW(offered)) {
  cat("CRAN cannot be reached, so they are left out. Run `picnc setup` when it can.\n")
  quit()
}
options(timeout = 600, Ncpus = getOption("Ncpus", max(1, parallel::detectCores(), na.rm = TRUE)))

target <- .libPaths()[1]
if (file.access(target, 2) != 0) {
  target <- path.expand(strsplit(Sys.getenv("R_LIBS_USER"), .Platform$path.sep)[[1]][1])
  dir.create(target, recursive = TRUE, showWarnings = FALSE)
  .libPaths(c(target, .libPaths()))
}

# Matrix, MASS and the others that come with R stay: lme4 and more were compiled against them.
installed <- utils::installed.packages()
with_r <- rownames(installed)[!is.na(installed[, "Priority"])]
offered <- offered[!rownames(offered) %in% with_r, , drop = FALSE]

# What a package needs, itself included, that is neither installed nor offered for this R.
out_of_reach <- function(package) {
  if (!package %in% rownames(offered)) {
    return(package)
  }
  needs <- setdiff(tools::package_dependencies(package, offered)[[1]], rownames(installed))
  unique(unlist(lapply(needs, out_of_reach)))
}

for (package in wanted) {
  try(if (package == "limma") {
    if (is_absent("BiocManager")) utils::install.packages("BiocManager", lib = target)
    BiocManager::install(package, lib = target, update = FALSE, ask = FALSE)
  } else if (length(lacking <- out_of_reach(package))) {
    cat(sprintf(
      "%s is left out: CRAN offers no %s for R %s. Install that with the system's package manager.\n",
      package, toString(lacking), getRversion()
    ))
  } else {
    utils::install.packages(package, lib = target, available = offered)
  })
}
