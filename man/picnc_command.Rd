\name{picnc_command}
\alias{picnc_command}
\alias{picnc_annotate}
\alias{picnc_train}
\alias{picnc_score}
\alias{picnc_run}
\alias{picnc_validate}
\alias{picnc_gblup}
\alias{picnc_prioritize}
\alias{picnc_blues}
\alias{picnc_met}
\alias{picnc_predict}
\alias{picnc_diallel}
\alias{picnc_crosscheck}
\title{Run a picnc command from R}
\description{
Runs the \command{picnc} command line in a process of its own, and reads its results. The command
comes with the Python package, and must be on the \env{PATH} or named in
\code{options(picnc.program = )}.
}
\usage{
picnc_command(command, ..., out = tempfile("picnc-"))
picnc_annotate(...)
picnc_train(...)
picnc_score(...)
picnc_run(...)
picnc_validate(...)
picnc_gblup(...)
picnc_prioritize(...)
picnc_blues(...)
picnc_met(...)
picnc_predict(...)
picnc_diallel(step = "run", ...)
picnc_crosscheck(folder, ...)
}
\arguments{
\item{command}{A command, such as \code{"kinship"}.}
\item{...}{Its options, by name: \code{tree_sites = 5000} is \option{--tree-sites 5000}. A switch is
\code{TRUE} or \code{FALSE}, and a list of values is a vector. A table can be a path, a data frame or a matrix with
row names, and a run folder can be an earlier result.}
\item{out}{The folder for the results. Data frames are saved beside it, in \file{OUT-inputs}, where
\code{picnc_crosscheck} finds them again.}
\item{step}{\code{"normalise"}, \code{"classify"}, \code{"rank"}, \code{"predict"}, \code{"run"} or
\code{"combining"}.}
\item{folder}{A run folder, or an earlier result.}
}
\value{As \code{\link{read_picnc}}. A mistake in the input is an R error with picnc's message.}
\examples{
if (nzchar(Sys.which("picnc"))) {
  example <- function(name) read.delim(system.file("extdata", name, package = "picnc"))
  picnc_gblup(phenotypes = example("hybrids.tsv"), genotypes = example("parents.tsv"),
              id = "hybrid", parents = c("line", "tester"), trait = "yield", quiet = TRUE)
}
}
