data { vector[205] y; }
transformed data {
  matrix[200, 5] lags;
  for (k in 1:5) lags[:, k] = y[6 - k:205 - k];
}
parameters { real a; vector[5] b; real<lower=0> sigma; }
model {
  a ~ normal(0, 10);
  b ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  y[6:205] ~ normal_id_glm(lags, a, b, sigma);
}
