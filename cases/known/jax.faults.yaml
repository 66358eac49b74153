# JAX with 64-bit types. Each was reproduced with jax 0.10.2 alone, on a CPU.
backend: jax
checked: "0.10.2"
faults:
  - id: jax-extremes-drop-nan
    title: max and min of 4,096 elements or more drop NaN
    device: cpu
    depends_on: an x86-64 CPU, which is the only kind tried
    when:
      - {op: [amax, amin], size: {min: 4096}, holds: nan}
      - {op: vector_norm, args.ord: [inf, -inf], size: {min: 4096}, holds: nan}
    fails:
      - {kind: nonfinite, output: values, when: {op: amax}, gives: [x, -inf]}
      - {kind: nonfinite, output: values, when: {op: amin}, gives: [x, inf]}
      - {kind: nonfinite, output: values, when: {op: vector_norm}, gives: [abs(x), 0, inf]}
    why: >-
      From that size on XLA hands the reduction to YNNPACK. Among 4,095 float32 ones a NaN gives NaN. Among 4,096
      it gives 1, or -inf if it stands last.
    against_docs: "jax.numpy.max: an implementation of numpy.max, which propagates NaN"
    case:
      op: amax
      inputs:
        x: {shape: [4096], fill: 1, set: [{at: [1], value: nan}]}

  - id: jax-half-dtype-argument
    title: sum, prod and mean accumulate in float16 or bfloat16 if dtype names it
    when: {op: [sum, nansum, prod, mean], args.dtype: halves}
    fails:
      - {instead: accumulates in half precision}
      - when: {op: mean, axis_count: {min: 2}}
        output: values
        gives: >-
          terms = where(isnan(x), 0, x); size = max(abs(cumsum(terms))) + sqrt(sum(terms * terms));
          exact + between(-16, 16) * u * size / count(not isnan(x))
      - when: {op: [sum, nansum], axis_count: {min: 2}}
        output: values
        gives: >-
          terms = where(isnan(x), 0, x); size = max(abs(cumsum(terms))) + sqrt(sum(terms * terms));
          exact + between(-16, 16) * u * size
      - when: {op: prod, axis_count: {min: 2}}
        output: values
        gives: >-
          exact * (1 + between(-2, 2) * u * sqrt(n))
    why: >-
      They widen to float32 only if dtype is left out. The mean of float16 [40000, 40000] is 40000, and inf with
      dtype=float16.
    against_docs: "jax.numpy.mean: reductions of float16 and bfloat16 are performed at float32 precision"
    case:
      op: mean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}
      args: {dtype: float16}

  - id: jax-float8-mean
    title: mean adds in float8
    when: {op: mean, result.dtype: [float8_e4m3fn, float8_e5m2]}
    fails: {instead: accumulates in half precision}
    why: Only float16 and bfloat16 are widened, so the mean of float8_e4m3fn [448, 448] is NaN.
    category: policy
    case:
      op: mean
      inputs:
        x: {dtype: float8_e4m3fn, values: [448, 448]}

  - id: jax-any-ignores-imaginary-part
    title: any and all of complex numbers look only at the real part
    when: {op: [any, all], dtype: [complex64, complex128]}
    fails:
      - {when: {op: any}, gives: any(x.real != 0)}
      - {when: {op: all}, gives: all(x.real != 0)}
    why: They cast to bool with lax.convert_element_type, which drops the imaginary part. So any([1j]) is false.
    against_docs: "jax.numpy.any: an implementation of numpy.any"
    case:
      op: any
      inputs:
        x: {dtype: complex64, values: ["1j"]}

  - id: jax-half-nanmean
    title: nanmean adds and counts in float16 or bfloat16
    when: {op: nanmean, result.dtype: halves}
    fails:
      - {instead: accumulates in half precision}
      - when: {axis_count: {min: 2}}
        output: values
        gives: >-
          terms = where(isnan(x), 0, x); size = max(abs(cumsum(terms))) + sqrt(sum(terms * terms));
          exact + between(-16, 16) * u * size / count(not isnan(x))
    why: It hands sum the input's dtype, which turns off the widening, so the nanmean of float16 [40000, 40000] is inf.
    category: policy
    case:
      op: nanmean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}

  - id: jax-half-scans
    title: Running sums and products accumulate in float16 or bfloat16
    when:
      - {op: [cumsum, cumprod], result.dtype: halves, length: {min: 3}}
      - {op: logcumsumexp, dtype: halves, length: {min: 2}}
    fails:
      - {when: {op: [cumsum, cumprod]}, output: values, instead: accumulates in half precision}
      - when: {op: logcumsumexp}
        output: values
        gives: >-
          exact + between(-8, 8) * u * (abs(exact) + 1)
      - when: {op: cumsum}
        output: grad
        gives: >-
          exact + between(-12, 12) * u * (max(abs(exact)) + sqrt(reverse(cumsum(reverse(grad * grad)))))
      - when: {op: cumprod}
        output: grad
        gives: >-
          terms = grad * y; total = reverse(cumsum(reverse(terms)));
          (total + between(-24, 24) * u * (abs(total) + sqrt(reverse(cumsum(reverse(terms * terms)))))) / x
    why: Each partial result is rounded to the dtype, so the cumsum of bfloat16 [256, 1, -256] ends at 0 and not 1.
    category: policy
    case:
      op: cumsum
      inputs:
        x: {dtype: bfloat16, values: [256, 1, -256]}

  - id: jax-half-running-extreme-gradient
    title: The gradients of cummax and cummin accumulate in float16 or bfloat16
    when: {op: [cummax, cummin], dtype: halves, grad: true, length: {min: 3}}
    fails:
      output: grad
      gives: >-
        exact + between(-12, 12) * u * (max(abs(exact)) + sqrt(reverse(cumsum(reverse(grad * grad)))))
    why: The upstream values that belong to one extreme are added in the dtype, so bfloat16 -256, 1 and 256 give 0.
    category: policy
    case:
      op: cummax
      inputs:
        x: {dtype: bfloat16, values: [3, 2, 1]}
      grad: {dtype: bfloat16, values: [-256, 1, 256]}

  - id: jax-half-scatter-add
    title: Scattered additions accumulate in float16 or bfloat16
    when:
      - {op: index_add, dtype: halves, index.duplicates: {min: 2}}
      - {op: [coalesce, to_dense], dtype: halves, duplicates: {min: 3}}
    fails: {instead: accumulates in half precision}
    why: >-
      x.at[index].add adds one element at a time into the result, so bfloat16 256 + 1 + 1 stays 256. BCOO's
      sum_duplicates and todense are built on it.
    category: policy
    case:
      op: index_add
      inputs:
        x: {dtype: bfloat16, values: [256]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: bfloat16, values: [1, 1]}

  - id: jax-float16-sum-of-exponentials
    title: logsumexp and the softmaxes of a long float16 row overflow
    when: {op: [logsumexp, softmax, log_softmax], dtype: float16, length: {min: 65520}}
    fails: {instead: rounds every step, got: '-?inf|nan|-?0\.0'}
    why: The sum of the shifted exponentials is rounded to float16, so 65,536 zeros give a logsumexp of inf and not 11.09.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {dtype: float16, shape: [65536], fill: 0}

  - id: jax-half-exponentials
    title: logsumexp and the softmaxes round every step to float16 or bfloat16
    when: {op: [logsumexp, softmax, log_softmax], dtype: halves}
    fails: {instead: rounds every step}
    why: >-
      They are chains of max, sub, exp, sum and log in the input's dtype. The log-probability of a likely class
      loses every digit: float16 [0, -8] gives 0 and not -0.000335.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {dtype: float16, values: [0, -8]}

  - id: jax-half-std
    title: std rounds the variance to float16 or bfloat16 before its square root
    when: {op: std, dtype: halves}
    fails:
      - {output: values, gives: 'sqrt(stored(sum((x - sum(x) / n) ** 2) / maximum(n - correction, 0)))'}
      - {output: grad, instead: rounds every step}
    why: The float16 std of [-3000, 3000] is inf, and that of [0, 0.0002] is 0.
    category: policy
    case:
      op: std
      inputs:
        x: {dtype: float16, values: [-3000, 3000]}
      args: {correction: 0}

  - id: jax-half-norm
    title: vector_norm takes powers in float16 or bfloat16
    when: {op: vector_norm, dtype: halves, args.ord: {not: [1, inf, -inf]}}
    fails:
      - {instead: rounds every step}
      - {when: {args.ord: 0}, output: values, instead: accumulates in half precision, gives: sum(x != 0)}
    why: >-
      A float16 square overflows from 256 on, so the norm of [300, 400] is inf and not 500. The order 0 counts in
      the dtype.
    category: policy
    case:
      op: vector_norm
      inputs:
        x: {dtype: float16, values: [300, 400]}

  - id: jax-half-standardize
    title: standardize rounds every step to float16 or bfloat16
    when: {op: layer_norm, dtype: halves}
    fails: {instead: rounds every step}
    why: Even with algorithm="stable" a float16 square overflows, so [-300, 300] gives zeros and not [-1, 1].
    category: policy
    case:
      op: layer_norm
      inputs:
        x: {dtype: float16, values: [-300, 300]}

  - id: jax-integer-norm
    title: vector_norm of integers works in integers
    when: {op: vector_norm, dtype: [ints, bool]}
    fails:
      - dtype
      - {kind: unexpected-error, message: not inexact|negative powers|out of bounds for uint}
      - {when: {args.ord: [{min: 0.01, max: 0.99}, {min: 2.01, max: 100}]}, gives: 1}
      - {when: {args.ord: {min: 1, max: 1.99}}, gives: [int64(sum(like_x(abs(x)))), uint64(sum(like_x(abs(x))))]}
      - {when: {args.ord: inf}, gives: max(like_x(abs(x)))}
      - {when: {args.ord: -inf}, gives: min(like_x(abs(x)))}
    why: >-
      It never casts to a float, as NumPy does. The exponent 1/3 becomes 0, so the 3-norm of int32 [3, 4, 5] is
      the integer 1, and the order 1.5 counts as 1. The absolute value of int8 -128 wraps. Other orders raise.
    against_docs: "jax.numpy.linalg.vector_norm: an implementation of numpy.linalg.vector_norm"
    case:
      op: vector_norm
      inputs:
        x: {dtype: int32, values: [3, 4, 5]}
      args: {ord: 3}
      dialect: {int_statistics: float}

  - id: jax-integer-norm-wraps
    title: The 2-norm of integers wraps around
    when: {op: vector_norm, dtype: ints, args.ord: 2, magnitude: {min: 12}}
    fails:
      - {when: {dtype: [int64, uint64]}, gives: sqrt(like_x(sum(like_x(x * x))))}
      - {when: {dtype: {not: [int64, uint64]}}, gives: sqrt(sum(like_x(x * x)))}
    why: >-
      It squares in the integer dtype, so the norm of int8 [100, 120, 127] is 9, and that of int64 [4294967296] is
      0.
    against_docs: "jax.numpy.linalg.vector_norm: an implementation of numpy.linalg.vector_norm"
    case:
      op: vector_norm
      inputs:
        x: {dtype: int64, values: [4294967296]}
      dialect: {int_statistics: float}

  - id: jax-integer-softmax-wraps
    title: softmax and log_softmax of integers subtract the maximum in the integer dtype
    when:
      - {op: [softmax, log_softmax], dtype: unsigned, spread: {min: 1}}
      - {op: [softmax, log_softmax], dtype: int8, spread: {min: 129}}
      - {op: [softmax, log_softmax], dtype: int16, spread: {min: 32769}}
      - {op: [softmax, log_softmax], dtype: int32, spread: {min: 2147483649}}
      - {op: [softmax, log_softmax], dtype: int64, spread: {min: 9223372036854775809}}
    fails:
      - {when: {op: softmax}, output: values, gives: 'terms = float32(exp(like_x(x - max(x)))); terms / sum(terms)'}
      - {when: {op: log_softmax}, output: values, gives: 'gap = like_x(x - max(x)); gap - log(sum(float32(exp(gap))))'}
    why: >-
      The difference wraps around before it is cast to a float, so the softmax of uint8 [0, 1] is [nan, 0] and not
      [0.27, 0.73]. logsumexp casts first, and is right.
    against_docs: "jax.nn.softmax: exp(x) / sum(exp(x)), whose elements sum to 1"
    case:
      op: softmax
      inputs:
        x: {dtype: uint8, values: [0, 1]}

  - id: jax-masked-scan-gradient
    title: The gradient of cumlogsumexp is NaN at neighbouring elements of -inf
    when: {op: logcumsumexp, grad: true, holds: -inf, length: {min: 4}}
    fails: {output: grad, gives: 'where(x == -inf, nan, exact)'}
    why: >-
      Its backward pass is a tree of logaddexp, which joins two masked elements before it meets a finite one. For
      [0, -inf, -inf, -inf] the gradient is [4, 0, nan, nan].
    category: policy
    case:
      op: logcumsumexp
      inputs:
        x: {values: [0, -inf, -inf, -inf]}
      grad: true

  - id: jax-median-of-scalar
    title: The median of a 0-d array with keepdims has a dimension
    when: {op: [median, nanmedian], ndim: 0, args.keepdims: true}
    fails:
      - shape
      - {kind: unexpected-error, when: {grad: true}, message: for argument to VJP function}
    why: It flattens the input, and takes the empty shape that it should restore for no shape at all.
    case:
      op: median
      inputs:
        x: {values: 3}
      args: {keepdims: true}

  - id: jax-median-overflow
    title: The median of large finite values is infinite
    when:
      - {op: [median, nanmedian], dtype: [float32, bfloat16], magnitude: {min: 1.7e38}}
      - {op: [median, nanmedian], dtype: float64, magnitude: {min: 8.9e307}}
      - {op: [median, nanmedian], dtype: float16, magnitude: {min: 32768}}
    fails: {output: values, gives: 'where(abs(exact) >= largest / 2, exact * inf, exact)'}
    why: >-
      It adds the two middle values before it halves them, even where they are the same element. The median of
      float16 [40000] is inf.
    category: policy
    case:
      op: median
      inputs:
        x: {dtype: float16, values: [40000]}

  - id: jax-half-backward-sums
    title: The sums of a backward pass accumulate in float16 or bfloat16
    when: {op: [softmax, log_softmax, layer_norm], dtype: halves, grad: true, length: {min: 3}}
    fails: {output: grad, instead: accumulates in half precision}
    why: >-
      jnp.sum widens to float32, but the sum that differentiation puts in place of a broadcast does not. Under the
      bfloat16 upstream [256, 1, 1, -256], log_softmax of four zeros has the gradient 1 in the middle, and not
      0.5.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {dtype: bfloat16, values: [0, 0, 0, 0]}
      grad: {dtype: bfloat16, values: [256, 1, 1, -256]}

  - id: jax-median-of-nothing
    title: The median along an empty axis raises
    when: {op: [median, nanmedian], length: 0}
    fails: {kind: unexpected-error, message: Slice size at index|out of bounds for axis 0 with size 0}
    why: It gathers the middle elements without looking whether there are any. NumPy gives NaN.
    against_docs: "jax.numpy.median: an implementation of numpy.median"
    case:
      op: median
      inputs:
        x: {shape: [2, 0], values: []}
      args: {axis: 1}
      dialect: {empty_median: nan}

  - id: jax-var-without-freedom
    title: var and std are NaN, not infinite, when the correction leaves no degrees of freedom
    when: {op: [var, std], result.holds: inf, args.correction: {min: 1}}
    fails: {dialect: {no_freedom: nan}}
    why: >-
      They put NaN wherever N - ddof is not positive. NumPy divides by zero, so its variance of [1, 2] with ddof=2
      is inf.
    against_docs: "jax.numpy.var: an implementation of numpy.var, whose divisor is N - ddof"
    case:
      op: var
      inputs:
        x: {values: [1, 2]}
      args: {correction: 2}

  - id: jax-empty-scatter-unchecked
    title: A scattered addition into an empty array does not check the shape of its source
    when: {op: index_add, empty: true, error: shape}
    fails: missing-error
    why: It returns early if the indexed slice is empty, so shape [1, 0] takes a source of shape [1, 0, 2].
    category: policy
    case:
      op: index_add
      inputs:
        x: {shape: [1, 0], values: []}
        index: {dtype: int64, values: [0]}
        source: {shape: [1, 0, 2], values: []}
      expect: {error: shape}
