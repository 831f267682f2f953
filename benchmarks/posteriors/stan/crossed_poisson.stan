data { array[600] int site; array[600] int year; array[600] int y; }
parameters { real mu; vector[40] u; vector[15] v; vector<lower=0>[2] tau; }
model {
  mu ~ normal(0, 5);
  u ~ std_normal();
  v ~ std_normal();
  tau ~ std_normal();
  y ~ poisson_log(mu + tau[1] * u[site] + tau[2] * v[year]);
}
