data { array[40] int y; }
parameters { real<lower=0, upper=1> spread; real<lower=0, upper=1> recovery; }
model {
  real well = 0.998;
  real ill = 0.002;
  vector[40] days;
  for (t in 1:40) {
    real fresh = spread * well * ill;
    well -= fresh;
    ill += fresh - recovery * ill;
    days[t] = ill;
  }
  y ~ poisson(1000 * days);
}
