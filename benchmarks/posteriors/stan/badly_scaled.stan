data { matrix[1000, 5] x; vector[1000] y; }
parameters { vector[5] b; real<lower=0> sigma; }
model {
  target += -log(sigma);
  y ~ student_t(5, x * b, sigma);
}
