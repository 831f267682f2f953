data { vector[300] y; }
parameters { simplex[3] p; simplex[3] q; simplex[3] r; ordered[3] mu; real<lower=0> sigma; }
model {
  vector[3] lp = log(p);
  vector[3] lq = log(q);
  vector[3] lr = log(r);
  vector[3] forward = -0.5 * square((y[1] - mu) / sigma);
  for (t in 2:300) {
    vector[3] old = forward;
    for (k in 1:3)
      forward[k] = log_sum_exp(old + [lp[k], lq[k], lr[k]]') - 0.5 * square((y[t] - mu[k]) / sigma);
  }
  mu ~ normal([-4, 0, 4]', 1);
  target += log_sum_exp(forward) - 300 * log(sigma) - sigma;
}
