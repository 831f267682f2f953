data { vector[200] y; }
parameters { real mu; real<lower=-1, upper=1> phi; real<lower=-1, upper=1> theta; real<lower=0> sigma; }
model {
  vector[200] error;
  error[1] = 0;
  for (t in 2:200) error[t] = y[t] - (mu + phi * y[t - 1] + theta * error[t - 1]);
  mu ~ normal(0, 10);
  sigma ~ exponential(1);
  error[2:200] ~ normal(0, sigma);
}
