data { vector[8] age; matrix[12, 8] y; }
parameters { vector[12] top; real middle; real<lower=0> width; real mean; real<lower=0> tau; real<lower=0> sigma; }
model {
  mean ~ normal(200, 100);
  middle ~ normal(700, 300);
  width ~ normal(0, 500);
  tau ~ exponential(1.0 / 30);
  sigma ~ exponential(0.1);
  top ~ normal(mean, tau);
  to_vector(y) ~ normal(to_vector(top * inv_logit((age - middle) / width)'), sigma);
}
