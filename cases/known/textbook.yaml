# How libraries compute the bundled ops, for `instead: rounds every step` and its like.
# For each output there are expressions, as in `gives`, of which any may be the library's.
# A gradient may start from `y`, the library's own result, which is judged too.
sum:
  values: [sum(x)]
nansum:
  values: ["sum(where(isnan(x), 0, x))"]
mean:
  values: [sum(x) / n, sum(x) / stored(n), sum(x) * (1 / stored(n))]
  grad.x: [grad / stored(n)]
nanmean:
  values:
    - sum(where(isnan(x), 0, x)) / count(not isnan(x))
    - sum(where(isnan(x), 0, x)) / stored(count(not isnan(x)))
    - sum(where(isnan(x), 0, x)) / sum(not isnan(x))
  grad.x:
    - where(isnan(x), 0, grad / count(not isnan(x)))
    - where(isnan(x), 0, grad / stored(count(not isnan(x))))
    - where(isnan(x), 0, grad / sum(not isnan(x)))
prod:
  values: [prod(x)]
  grad.x: [grad * (y / x)]
cumsum:
  values: [cumsum(x)]
  grad.x: [reverse(cumsum(reverse(grad)))]
cumprod:
  values: [cumprod(x)]
logcumsumexp:
  values: [logcumsumexp(x)]
var:
  values:
    - sum((x - sum(x) / n) ** 2) / maximum(n - correction, 0)
    - sum((x - mean(x)) ** 2) / maximum(n - correction, 0)
std:
  values:
    - sqrt(sum((x - sum(x) / n) ** 2) / maximum(n - correction, 0))
    - sqrt(sum((x - mean(x)) ** 2) / maximum(n - correction, 0))
  grad.x: [grad / (2 * y) / (n - correction) * (2 * (x - mean(x)))]
vector_norm:
  values: [sum(abs(x) ** ord) ** (1 / ord), sum(abs(x) ** ord) ** stored(1 / ord)]
  grad.x: [grad * y ** (1 - ord) * sign(x) * abs(x) ** (ord - 1)]
logsumexp:
  values: ["shift = where(isinf(max(x)), 0, max(x)); log(sum(exp(x - shift))) + shift"]
  grad.x: [grad * exp(x - y), terms = exp(x - max(x)); grad / sum(terms) * terms]
softmax:
  values: [terms = exp(x - max(x)); terms / sum(terms), terms = exp(x - max(x)); terms * (1 / sum(terms))]
  grad.x: [y * (grad - sum(grad * y))]
log_softmax:
  values: [terms = exp(x - max(x)); x - max(x) - log(sum(terms))]
  grad.x:
    - grad - exp(y) * sum(grad)
    - terms = exp(x - max(x)); grad - sum(grad) / stored(n * mean(terms)) * terms
layer_norm:
  absent: {weight: 1, bias: 0}  # what an input stands for where the call has none
  values: [c = x - mean(x); s = 1 / sqrt(mean(c ** 2) + eps); c * s * weight + bias]
  grad.x:
    - c = x - mean(x); v = mean(c ** 2) + eps; s = 1 / sqrt(v); h = grad * weight;
      g = h * s - 2 * c * (sum(h * c) * (s / v / 2) / n); g - sum(g) / n
  grad.weight: [c = x - mean(x); s = 1 / sqrt(mean(c ** 2) + eps); sum_of_rows(grad * wide(c * s))]
  grad.bias: [sum_of_rows(grad)]
rms_norm:
  absent: {weight: 1, bias: 0}
binary_cross_entropy_with_logits:
  absent: {weight: 1, pos_weight: 1}
