# Times glmnet's default path. The files in FOLDER hold raw doubles.
#
# Usage: Rscript glmnet_path.R FOLDER FAMILY

suppressPackageStartupMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])

read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read_doubles("y")
X <- matrix(read_doubles("X"), nrow = length(y))

seconds <- Inf
for (run in 1:5) {
  start <- Sys.time()
  fit <- glmnet(X, y, family = arguments[2])
  seconds <- min(seconds, as.double(Sys.time() - start, units = "secs"))
}

# A column for each lambda: the intercept and then the coefficients, class after class.
coefs <- coef(fit)
if (is.list(coefs)) coefs <- do.call(rbind, coefs)
writeBin(as.vector(coefs), "coef")
writeBin(fit$lambda, "lambda")
writeBin(seconds, "seconds")
