\name{picnc_reml}
\alias{picnc_reml}
\alias{picnc_lmer}
\title{REML for field trials and multi-environment trials}
\description{
\code{picnc_lmer} fits independent random factors through \code{lme4::lmer}, with a tolerance that
gives the variances to about six digits. \code{picnc_reml} fits any model that picnc has, including
spatial and factor-analytic ones and those with known error variances. It writes out the covariance
of all the records, so it suits up to a few thousand of them. It shares no code with picnc's own
solvers, and \code{picnc crosscheck} uses it to confirm their likelihood and its optimum.
}
\usage{
picnc_reml(y, x, terms, env = rep(1L, length(y)),
  residual = c("one", "by env", "known"), scale = rep(1, length(y)), start = NULL)
picnc_lmer(y, x, factors, weights = rep(1, length(y)))
}
\arguments{
\item{y}{The records, without missing values.}
\item{x}{The design matrix of the fixed effects, of full rank.}
\item{terms}{A named list of random terms. A term is a list of \code{levels}, each record's level
as a number from 1; optionally \code{kernel}, the covariance among the levels; and optionally
\code{across}, how its effects vary over environments: \code{"same"}, \code{"independent"},
\code{"diagonal"}, \code{"unstructured"}, \code{"symmetric"} (one variance and one covariance),
\code{"correlated"} (a variance each and one correlation), or \code{"factors"} with their number in
\code{factors}. A matrix \code{x} of covariates takes the place of the environments. An AR1 x AR1
term has \code{places}, a list of the plots' rows and columns, in place of \code{levels}. With
\code{held = TRUE}, a term's parameters stay at their \code{start}.}
\item{env}{Each record's environment.}
\item{residual}{Estimate one residual variance, or one for each environment, or take it as known.}
\item{scale}{Each record's multiple of the residual variance or, if that is known, the variance.}
\item{start}{Starting values, in the order of \code{parameters}.}
\item{factors}{A named list of random factors.}
\item{weights}{One over each record's multiple of the residual variance.}
}
\value{
A list: \code{parameters}, those of each term in turn and then the residual's; \code{loglik},
without its constant; the fixed \code{effects}; \code{py}; and \code{fit}, the result of
\code{nlminb} or \code{lmer}.
}
\examples{
set.seed(1)
plots <- expand.grid(row = 1:8, col = 1:6)
plots$variety <- sample(rep(1:12, 4))
y <- rnorm(12)[plots$variety] + sin(plots$row / 2) + rnorm(48, sd = 0.5)
terms <- list(variety = list(levels = plots$variety), field = list(places = plots[1:2]))
picnc_reml(y, matrix(1, 48), terms)$parameters
}
