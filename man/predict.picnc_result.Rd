\name{predict.picnc_result}
\alias{predict.picnc_result}
\title{Predict new candidates from a genomic prediction model}
\description{
Predicts new individuals, or their crosses, from the model that \code{\link{picnc_gblup}} or
\code{\link{picnc_met}} saved. The files that the model was fitted to are not needed.
}
\usage{
\method{predict}{picnc_result}(object, newdata, ...)
}
\arguments{
\item{object}{A result of \code{picnc_gblup} or \code{picnc_met}, or its folder as opened by
\code{\link{read_picnc}}.}
\item{newdata}{The candidates' genotypes: a path, a data frame, or a matrix with row names. Without it,
the fit's own predictions are returned.}
\item{...}{Options of \command{picnc predict}, such as \code{crosses = "auto"}.}
}
\value{A data frame with the columns \code{id}, \code{predicted}, \code{se} and \code{reliability}, and a
row for each candidate and trait. \code{\link{picnc_predict}} returns the other tables too.}
\examples{
if (nzchar(Sys.which("picnc"))) {
  example <- function(name) read.delim(system.file("extdata", name, package = "picnc"))
  parents <- example("parents.tsv")
  fit <- picnc_gblup(phenotypes = example("hybrids.tsv"), genotypes = parents[-(46:50), ],
                     id = "hybrid", parents = c("line", "tester"), trait = "yield", quiet = TRUE)
  head(predict(fit, parents[46:50, ], crosses = "auto", quiet = TRUE))
}
}
