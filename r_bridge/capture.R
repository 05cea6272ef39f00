# Runs one function for Python and returns everything it did as data: R's warnings, output and
# interrupts would otherwise be printed or lost.
capture <- function(name, arguments) {
  warnings <- character()
  failure <- NULL
  value <- NULL
  # Arguments go in as symbols, or R would print whole matrices into stored calls and errors.
  frame <- list2env(arguments, parent = environment(capture))
  call <- as.call(c(as.name(name), sapply(names(arguments), as.name, simplify = FALSE)))
  output <- utils::capture.output(
    value <- tryCatch(
      withCallingHandlers(
        eval(call, frame),
        warning = function(w) {
          warnings <<- c(warnings, conditionMessage(w))
          invokeRestart("muffleWarning")
        },
        message = function(m) {
          cat(conditionMessage(m))
          invokeRestart("muffleMessage")
        }
      ),
      error = function(e) failure <<- e,
      interrupt = function(i) failure <<- simpleError("R was interrupted.")
    )
  )
  list(
    value = if (is.null(failure)) value,
    error = if (!is.null(failure)) conditionMessage(failure),
    missing_package = inherits(failure, "picnc_missing_package"),
    warnings = unique(warnings),
    output = output
  )
}
