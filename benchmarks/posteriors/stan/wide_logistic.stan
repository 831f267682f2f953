data { matrix[2000, 30] x; array[2000] int y; }
parameters { vector[30] b; }
model {
  b ~ normal(0, 2);
  y ~ bernoulli_logit_glm(x, 0, b);
}
