picnc_command <- function(command, ..., out = tempfile("picnc-")) {
  options <- Filter(Negate(is.null), list(...))
  if (length(options) && (is.null(names(options)) || !all(nzchar(names(options))))) {
    stop("Name each argument, as in phenotypes = plots.", call. = FALSE)
  }
  out <- sub("/+$", "", path.expand(out))
  words <- c(
    strsplit(command, " ")[[1]], paste0("--out=", out),
    unlist(Map(option_words, names(options), options, paste0(out, "-inputs")), use.names = FALSE)
  )
  said <- tempfile()
  on.exit(unlink(said))
  # Progress goes to the console as it comes; a copy gives an error its message.
  line <- paste(
    python_library_path(), paste(shQuote(c(picnc_program(), words)), collapse = " "),
    "2>&1 >/dev/null; echo \"status $?\" >>", shQuote(said)
  )
  system(paste0("{ ", line, "; } | tee -a ", shQuote(said), " >&2"))
  lines <- readLines(said, encoding = "UTF-8")
  if (!any(c("status 0", if (command == "crosscheck") "status 1") %in% lines)) {
    cause <- sub("^picnc: error: ", "", grep("^picnc: error: ", lines, value = TRUE))
    stop(if (length(cause)) cause else "picnc failed; its output is above.", call. = FALSE)
  }
  read_picnc(out)
}

picnc_annotate <- function(...) picnc_command("annotate", ...)
picnc_train <- function(...) picnc_command("train", ...)
picnc_score <- function(...) picnc_command("score", ...)
picnc_run <- function(...) picnc_command("run", ...)
picnc_validate <- function(...) picnc_command("validate", ...)
picnc_gblup <- function(...) picnc_command("gblup", ...)
picnc_prioritize <- function(...) picnc_command("prioritize", ...)
picnc_blues <- function(...) picnc_command("blues", ...)
picnc_met <- function(...) picnc_command("met", ...)
picnc_predict <- function(...) picnc_command("predict", ...)
picnc_diallel <- function(step = "run", ...) picnc_command(paste("diallel", step), ...)
picnc_crosscheck <- function(folder, ...) picnc_command("crosscheck", folder = folder, ...)

picnc_program <- function() {
  program <- Sys.which(getOption("picnc.program", "picnc"))
  if (!nzchar(program)) {
    stop(
      "The picnc command is not on the PATH. Install the Python package, or give its place: ",
      "options(picnc.program = \".venv/bin/picnc\").",
      call. = FALSE
    )
  }
  program
}

# R puts the system's libraries first on the path, where Python would find the wrong libpython.
python_library_path <- function() {
  folders <- strsplit(Sys.getenv("LD_LIBRARY_PATH"), ":")[[1]]
  own <- folders[!grepl("^(/usr)?/lib", folders)]
  paste0("LD_LIBRARY_PATH=", shQuote(paste(own, collapse = ":")))
}

option_words <- function(name, value, inputs) {
  flag <- paste0("--", gsub("[._]", "-", name))
  if (inherits(value, "picnc_result")) value <- attr(value, "dir")
  if (is.data.frame(value) || is.matrix(value)) value <- write_input(value, name, inputs)
  if (is.logical(value)) return(if (isTRUE(value)) flag else sub("--", "--no-", flag))
  labels <- if (name %in% c("index", "only")) names(value)
  if (is.numeric(value)) value <- sprintf("%.15g", value)
  if (length(labels)) value <- paste0(labels, "=", value)
  if (name == "folder") return(normalizePath(value, mustWork = FALSE))
  value <- escape_commas(as.character(value))
  if (name == "parents") c(flag, value) else paste0(flag, "=", value)
}

# On the command line a bare comma separates two names.
escape_commas <- function(text) gsub(",", "\\,", text, fixed = TRUE)

# Named by content, so that a second run never changes the inputs of the first.
write_input <- function(table, name, folder) {
  labels <- if (is.matrix(table) || is.character(attr(table, "row.names"))) rownames(table)
  table <- as.list(as.data.frame(table))
  if (!is.null(labels)) table <- c(stats::setNames(list(labels), ""), table)
  quoted <- function(text) paste0("\"", gsub("\"", "\"\"", enc2utf8(as.character(text))), "\"")
  cells <- lapply(unname(table), function(column) {
    text <- if (is.numeric(column)) exact_text(column) else quoted(column)
    replace(text, is.na(column), "")
  })
  file <- tempfile()
  on.exit(unlink(file))
  lines <- c(paste(quoted(names(table)), collapse = "\t"), do.call(paste, c(cells, sep = "\t")))
  writeLines(lines, file, useBytes = TRUE)
  dir.create(folder, showWarnings = FALSE, recursive = TRUE)
  kept <- file.path(folder, paste0(name, "-", substr(tools::md5sum(file), 1, 8), ".tsv"))
  if (!file.copy(file, kept, overwrite = TRUE)) stop("Cannot write ", kept, call. = FALSE)
  kept
}

# As R prints a number where that is exact, so that a numeric ID keeps its look.
exact_text <- function(numbers) {
  if (is.integer(numbers)) return(as.character(numbers))
  distinct <- unique(numbers[!is.na(numbers)])
  text <- sprintf("%.15g", distinct)
  ifelse(as.numeric(text) == distinct, text, sprintf("%.17g", distinct))[match(numbers, distinct)]
}
