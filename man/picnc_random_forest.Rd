\name{picnc_random_forest}
\alias{picnc_random_forest}
\alias{picnc_boosting}
\title{Trees on markers, location and year}
\description{
Bagging and random forests through \pkg{randomForest}, and boosting through \pkg{gbm}, with the
settings of Barreto and others (2024, \doi{10.1038/s41598-024-51792-3}). Rows whose \code{y} is
\code{NA} are left out of training and predicted.
}
\usage{
picnc_random_forest(markers, y, factors = NULL, bagging = FALSE, trees = 500, seed = NULL)

picnc_boosting(markers, y, factors = NULL, trees = 250, rate = 0.1, depth = 3, seed = NULL)
}
\arguments{
\item{markers}{Complete dosages, a row for each value of \code{y} and in its order.}
\item{y}{The trait.}
\item{factors}{A data frame of further predictors, such as location and year, taken as factors.}
\item{bagging}{Try every predictor at each split, and not a third of them.}
\item{trees}{How many trees to grow.}
\item{rate}{The learning rate.}
\item{depth}{Splits in each tree: \pkg{gbm}'s \code{interaction.depth}.}
\item{seed}{If given, passed to \code{set.seed}.}
}
\value{A list: \code{predicted}, for every row, and the fitted model \code{fit}.}
\examples{
markers <- matrix(rbinom(1000, 2, 0.4), 100)
y <- c(markers[1:90, 1] + rnorm(90), rep(NA, 10))
if (requireNamespace("randomForest", quietly = TRUE)) {
  tail(picnc_random_forest(markers, y, trees = 20)$predicted)
}
if (requireNamespace("gbm", quietly = TRUE)) tail(picnc_boosting(markers, y, trees = 20)$predicted)
}
