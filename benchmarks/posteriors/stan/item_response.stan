data { array[80, 15] int y; }
parameters { vector[80] ability; vector[15] difficulty; vector<lower=0>[15] slope; }
model {
  ability ~ std_normal();
  difficulty ~ normal(0, 2);
  slope ~ lognormal(0, 0.4);
  for (j in 1:15) y[:, j] ~ bernoulli_logit(slope[j] * (ability - difficulty[j]));
}
