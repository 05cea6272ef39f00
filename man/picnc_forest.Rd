\name{picnc_forest}
\alias{picnc_forest}
\alias{picnc_forest_arrays}
\title{PICNC's probability forest, through ranger}
\description{
Calls \code{ranger::ranger} with the settings of Ramstein and Buckler (2022) as defaults. The seed
is scrambled, because \pkg{ranger} gives small seeds overlapping trees. The always-split columns
are put first, because it otherwise skips and shadows the wrong ones.
\code{picnc_forest_arrays} gives any \pkg{ranger} forest's trees as plain vectors.
}
\usage{
picnc_forest(x, y, weights = NULL, trees = 1000, tree_sites = 50000, draws = NULL,
             always_split = NULL, mtry = NULL, node_size = 100, importance = FALSE,
             seed = 1, threads = 1)
picnc_forest_arrays(fit, classes = fit$forest$levels)
}
\arguments{
\item{x}{A numeric matrix or data frame of features.}
\item{y}{A factor for a probability forest, or numbers for regression.}
\item{weights}{Each row's chance of being drawn.}
\item{trees}{The number of trees.}
\item{tree_sites}{Rows drawn for each tree, with replacement; at most as many as \code{x} has.}
\item{draws}{In place of the last three: a matrix of row numbers, with a column for each tree.}
\item{always_split}{Names or numbers of the columns that every split considers.}
\item{mtry}{Other columns drawn at each split. By default, a third of them.}
\item{node_size}{A node with no more rows than this is not split.}
\item{importance}{Measure corrected impurity importance. Such a forest must not predict, so its
trees are not kept.}
\item{seed}{Any whole number.}
\item{threads}{Cores to use. The forest does not depend on it.}
\item{fit}{A result of \code{ranger::ranger}.}
\item{classes}{The classes, in the order wanted for the columns of \code{value}.}
}
\value{
A list with \code{fit}, the \pkg{ranger} object, and either \code{importance} or \code{trees}.
The trees are \code{sizes} (nodes in each) and, for each node, \code{feature} (from 0; -1 at a
leaf), \code{threshold}, \code{left} (from 0 within its tree; the right child is next) and a row
of \code{value}.
}
\examples{
if (requireNamespace("ranger", quietly = TRUE)) {
  grown <- picnc_forest(iris[1:4], iris$Species, trees = 20, node_size = 5,
                        always_split = "Petal.Width")
  head(predict(grown$fit, iris)$predictions)
}
}
