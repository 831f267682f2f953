data { vector[100] y; }
parameters { vector<lower=0, upper=1>[2] stay; ordered[2] mu; }
model {
  vector[2] keep = log(stay);
  vector[2] leave = log1m(stay);
  real a = -0.5 * square(y[1] - mu[1]);
  real b = -0.5 * square(y[1] - mu[2]);
  for (t in 2:100) {
    real old = a;
    a = log_sum_exp(old + keep[1], b + leave[2]) - 0.5 * square(y[t] - mu[1]);
    b = log_sum_exp(old + leave[1], b + keep[2]) - 0.5 * square(y[t] - mu[2]);
  }
  mu ~ normal([3, 10]', 1);
  target += log_sum_exp(a, b);
}
