# NULL where qgg fails or does not converge.
try_greml <- function(y, x, kernels, theta) {
  tryCatch(
    qgg::greml(y = y, X = x, GRM = kernels, theta = theta),
    error = function(e) NULL, warning = function(w) NULL
  )
}

lower_bounds <- function(theta) c(rep(0, length(theta) - 1), 1e-4)

# qgg clamps a negative variance without freeing the others from it. So drop each clamped kernel
# and refit, then check the gradient, and finish by bounded steps if that was not the optimum.
bounded_greml <- function(data, theta) {
  count <- length(data$kernels)
  kept <- which(theta[seq_len(count)] > 1e-6)
  fit <- NULL
  while (length(kept)) {
    free <- c(kept, count + 1)
    fit <- try_greml(data$y, data$x, data$kernels[kept], pmax(theta[free], 1e-2))
    if (is.null(fit) || fit$theta[[length(free)]] < 1e-4) {
      fit <- NULL
      break
    }
    theta <- replace(numeric(count + 1), free, fit$theta)
    clamped <- theta[kept] <= 1e-9
    if (!any(clamped)) break
    kept <- kept[!clamped]
  }
  theta[seq_len(count)][theta[seq_len(count)] <= 1e-6] <- 0
  theta[count + 1] <- max(theta[count + 1], if (is.null(fit)) 1 else 0)
  c(finish_reml(data, theta), list(fit = fit))
}

finish_reml <- function(data, theta) {
  state <- reml_state(data, theta)
  for (steps in 0:200) {
    # V may be singular without a residual, so that bound is approached in stages.
    lower <- lower_bounds(theta)
    step <- bounded_step(state, pmax(lower, (lower > 0) * state$theta / 20))
    gain <- sum(step * state$score)
    if (gain < 1e-10) return(c(state, own_steps = steps))
    for (halving in 0:20) {
      trial <- reml_state(data, pmax(state$theta + step / 2^halving, lower_bounds(theta)))
      if (trial$loglik > state$loglik - 1e-7) break
    }
    # In a nearly singular V, rounding hides any further rise.
    if (gain < 1e-7 && trial$loglik <= state$loglik) return(c(state, own_steps = steps))
    state <- trial
  }
  stop("REML did not converge: the data cannot separate these variances.", call. = FALSE)
}

# The best Newton step that keeps the variances above `lower`, by an active-set search.
bounded_step <- function(state, lower) {
  room <- lower - state$theta
  held <- room >= 0
  step <- 0 * room
  for (attempt in seq_len(20 * length(room))) {
    target <- ifelse(held, room, 0)
    pull <- state$score - drop(state$information %*% target)
    # Beside a residual near zero the scales differ so widely that solve() would refuse.
    if (!all(held)) target[!held] <- solve(state$information[!held, !held], pull[!held], tol = 0)
    beyond <- which(target < room)
    if (length(beyond)) {
      shares <- ((room - step) / (target - step))[beyond]
      step <- step + min(shares) * (target - step)
      held[beyond[which.min(shares)]] <- TRUE
      next
    }
    step <- target
    pull <- held * (state$score - drop(state$information %*% step))
    if (max(pull) <= 1e-12) break
    held[which.max(pull)] <- FALSE
  }
  step
}

# The likelihood, which qgg gets wrong, with its gradient and average information.
reml_state <- function(data, theta) {
  v <- diag(theta[length(theta)], length(data$y))
  for (k in which(utils::head(theta, -1) > 0)) v <- v + theta[k] * data$kernels[[k]]
  state <- dense_projection(data$y, data$x, v)
  py <- state$py
  images <- cbind(vapply(data$kernels, function(k) drop(k %*% py), py), py)
  traces <- c(vapply(data$kernels, function(k) sum(k * state$p), 0), sum(diag(state$p)))
  c(state[c("py", "effects", "loglik")], list(
    theta = theta, score = unname(colSums(images * py) - traces) / 2,
    information = unname(crossprod(images, state$p %*% images)) / 2
  ))
}
