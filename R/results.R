run_format_version <- 2

read_picnc <- function(dir) {
  record_file <- file.path(dir, "run.json")
  if (!file.exists(record_file)) stop(dir, " has no run.json: it is not a picnc run.", call. = FALSE)
  record <- jsonlite::read_json(record_file, simplifyVector = TRUE)
  if (record$format_version > run_format_version) {
    stop(dir, " was written by a newer picnc. Upgrade this package to open it.", call. = FALSE)
  }
  files <- file.path(dir, paste0(names(record$tables), ".tsv"))
  tables <- stats::setNames(Map(read_result_table, files, record$tables), names(record$tables))
  structure(tables, record = record, dir = normalizePath(dir), class = "picnc_result")
}

# run.json has each column's type, so that an ID such as 007 stays text. Missing text is written
# as a bare NA and the name NA in quotes, which read.delim() cannot tell apart.
read_result_table <- function(file, types) {
  lines <- readLines(file, encoding = "UTF-8")
  lines <- gsub("(^|\t)\"NA\"(?=\t|$)", "\\1\001NA", lines, perl = TRUE)
  table <- utils::read.delim(
    text = lines, colClasses = unlist(types, use.names = FALSE), check.names = FALSE,
    encoding = "UTF-8"
  )
  as_typed <- function(text) sub("^\001|^'(?='*([=@]|[-+].*[^0-9.]))", "", text, perl = TRUE)
  is_text <- vapply(table, is.character, TRUE)
  table[is_text] <- lapply(table[is_text], as_typed)
  stats::setNames(table, as_typed(names(table)))
}
