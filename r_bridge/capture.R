# Runs one function for Python and returns everything it did as data: R's warnings, output and
# interrupts would otherwise be printed or lost. `keep` names an rds file for the call.
capture <- function(name, arguments, keep) {
  warnings <- character()
  failure <- NULL
  # Our R is vectorised, and compiling its functions would take longer than running them.
  compiling <- compiler::enableJIT(0)
  on.exit(compiler::enableJIT(compiling))
  # Arguments go in as symbols, or R would print whole matrices into stored calls and errors.
  frame <- list2env(arguments, parent = environment(capture))
  call <- as.call(c(as.name(name), sapply(names(arguments), as.name, simplify = FALSE)))
  output <- character()
  console <- textConnection("output", "w", local = TRUE)
  sink(console)
  sink(console, type = "message")
  value <- tryCatch(
    withCallingHandlers(eval(call, frame), warning = function(w) {
      warnings <<- c(warnings, conditionMessage(w))
      invokeRestart("muffleWarning")
    }),
    error = function(e) failure <<- e,
    interrupt = function(i) failure <<- simpleError("R was interrupted."),
    finally = {
      sink(type = "message")
      sink()
      close(console)
    }
  )
  if (!is.null(keep) && is.null(failure)) {
    failure <- keep_call(list(name = name, arguments = arguments, value = value), keep)
  }
  list(
    value = if (is.null(failure)) value,
    error = if (!is.null(failure)) conditionMessage(failure),
    missing_package = inherits(failure, "picnc_missing_package"),
    warnings = unique(warnings),
    output = output
  )
}

# NULL, or the error.
keep_call <- function(call, file) {
  partial <- paste0(file, ".partial")
  failed <- function(condition) {
    unlink(partial)
    simpleError(paste0("Cannot keep R's fit in ", dirname(file), " (",
                       conditionMessage(condition), "): is the disk full?"))
  }
  tryCatch({
    connection <- gzfile(partial, "wb", compression = 1)
    tryCatch(saveRDS(call, connection), finally = close(connection))
    file.rename(partial, file)
    NULL
  }, error = failed, warning = failed)
}

# Calls a function of these files, which see none of R/.
call_apart <- function(sources, name, arguments) {
  apart <- new.env(parent = parent.env(globalenv()))
  for (source in sources) sys.source(source, apart)
  do.call(name, sapply(names(arguments), as.name), envir = list2env(arguments, parent = apart))
}
