\name{picnc_greml}
\alias{picnc_greml}
\title{Genomic REML that is right at the bounds and on any scale}
\description{
Fits a mixed model with any number of kernels through \code{qgg::greml}, and corrects its known
faults. The trait is rescaled first. A kernel whose variance \pkg{qgg} clamps is dropped and the
model is fitted again. The gradient is then checked, and bounded average-information steps finish
the fit if it is not yet at the optimum. The log-likelihood is computed afresh.
}
\usage{
picnc_greml(y, kernels, x = NULL, start = NULL, uncorrected = TRUE)
}
\arguments{
\item{y}{The trait. Individuals with \code{NA} are left out of the fit and predicted.}
\item{kernels}{A relationship matrix, or a named list of them. If they and \code{y} have names,
rows are matched by name.}
\item{x}{The design matrix of the fixed effects, with its intercept. By default, a mean.}
\item{start}{Starting variances: the kernels', then the residual.}
\item{uncorrected}{Also run \code{qgg::greml} plainly, and return what it says.}
}
\value{
A list: \code{variances}, their \code{covariance} and \code{at_boundary}; \code{loglik}, without
its constant; the fixed \code{effects}; \code{py}; \code{predicted}, for every element of
\code{y}; \code{own_steps}, the steps taken after \pkg{qgg}; \code{uncorrected}; and \code{fit},
the last result of \code{qgg::greml}, which is for the rescaled trait and kernels.
}
\examples{
if (requireNamespace("qgg", quietly = TRUE)) {
  set.seed(1)
  codes <- scale(matrix(rbinom(6000, 2, 0.4), 60))
  y <- drop(codes \%*\% rnorm(100, sd = 0.1)) + rnorm(60)
  picnc_greml(y, list(additive = tcrossprod(codes) / 100))$variances
}
}
