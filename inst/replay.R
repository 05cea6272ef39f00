# Replays the R fits of one picnc run:  Rscript replay.R
#
# Each rds file beside this script is one call: its function's `name`, its `arguments`, and the
# `value` that picnc got, with the fitted object in `value$fit`. The script makes each call again
# and compares. It needs the original packages (ranger, qgg, ...), and neither picnc nor Python.

# {functions}

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
folder <- if (length(script)) dirname(gsub("~+~", " ", script[1], fixed = TRUE)) else "."
files <- list.files(folder, "[.]rds$", full.names = TRUE)
if (!length(files)) stop("There is no rds file in ", folder)

# Fitted objects hold calls, environments and timings; the numbers are beside them.
numbers <- function(value) value[names(value) != "fit"]

differing <- 0
for (file in files) {
  kept <- readRDS(file)
  symbols <- sapply(names(kept$arguments), as.name, simplify = FALSE)
  again <- do.call(kept$name, symbols, envir = list2env(kept$arguments))
  verdict <- all.equal(numbers(kept$value), numbers(again), tolerance = 1e-6)
  cat(basename(file), if (isTRUE(verdict)) "reproduced" else c("DIFFERS:", verdict), "\n")
  if (!is.null(again$variances)) print(again$variances)
  differing <- differing + !isTRUE(verdict)
}
cat(length(files) - differing, "of", length(files), "calls reproduced\n")
if (differing) stop("The replay does not match the run.", call. = FALSE)
