library(testthat)
library(picnc)

test_check("picnc")
