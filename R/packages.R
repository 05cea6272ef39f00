# Stops with the remedy unless a suggested package loads; returns its version.
need_package <- function(package) {
  if (!requireNamespace(package, quietly = TRUE)) {
    remedy <- if (package == "limma") "BiocManager::install" else "install.packages"
    message <- sprintf(
      "The R package %s is not installed. Run `picnc setup` or, in R, %s(\"%s\").",
      package, remedy, package
    )
    stop(errorCondition(message, class = "picnc_missing_package"))
  }
  invisible(as.character(utils::packageVersion(package)))
}
