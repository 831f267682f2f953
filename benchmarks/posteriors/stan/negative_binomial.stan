data { matrix[500, 5] x; array[500] int y; }
parameters { vector[5] b; real<lower=0> shape; }
model {
  b ~ normal(0, 3);
  shape ~ exponential(0.2);
  y ~ neg_binomial_2_log_glm(x, 0, b, shape);
}
