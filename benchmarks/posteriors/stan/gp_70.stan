data { array[70] real x; vector[70] y; }
parameters { real<lower=0> rho; real<lower=0> alpha; real<lower=0> sigma; }
model {
  rho ~ gamma(5, 3);
  alpha ~ normal(0, 2);
  sigma ~ normal(0, 1);
  y ~ multi_normal_cholesky(rep_vector(0, 70), cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), square(sigma))));
}
