data { array[150] int rat; vector[150] day; vector[150] y; }
parameters { vector[30] a; vector[30] b; vector[2] mean; vector<lower=0>[3] sd; }
model {
  mean ~ normal(0, 1000);
  sd ~ normal(0, 100);
  a ~ normal(mean[1], sd[1]);
  b ~ normal(mean[2], sd[2]);
  y ~ normal(a[rat] + b[rat] .* day, sd[3]);
}
