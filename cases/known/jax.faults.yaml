# JAX with 64-bit types. Each was reproduced with jax 0.10.2 alone, on a CPU.
backend: jax
faults:
  - id: jax-extremes-drop-nan
    title: max and min of 4,096 elements or more drop NaN
    device: cpu
    depends_on: an x86-64 CPU, which is the only kind tried
    when:
      - {op: [amax, amin], size: {min: 4096}, holds: nan}
      - {op: vector_norm, args.ord: [inf, -inf], size: {min: 4096}, holds: nan}
    fails: {kind: nonfinite, output: values}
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
    fails: precision
    why: >-
      They widen to float32 only if dtype is left out. The mean of float16 [40000, 40000] is 40000, and inf with
      dtype=float16.
    against_docs: "jax.numpy.mean: reductions of float16 and bfloat16 are performed at float32 precision"
    case:
      op: mean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}
      args: {dtype: float16}

  - id: jax-half-nanmean
    title: nanmean adds and counts in float16 or bfloat16
    when: {op: nanmean, result.dtype: halves}
    fails: precision
    why: It hands sum the input's dtype, which turns off the widening, so the nanmean of float16 [40000, 40000] is inf.
    case:
      op: nanmean
      inputs:
        x: {dtype: float16, values: [40000, 40000]}

  - id: jax-half-scans
    title: Running sums and products accumulate in float16 or bfloat16
    when:
      - {op: [cumsum, cumprod], result.dtype: halves, length: {min: 3}}
      - {op: logcumsumexp, dtype: halves, length: {min: 2}}
    fails: precision
    why: Each partial result is rounded to the dtype, so the cumsum of bfloat16 [256, 1, -256] ends at 0 and not 1.
    case:
      op: cumsum
      inputs:
        x: {dtype: bfloat16, values: [256, 1, -256]}

  - id: jax-half-running-extreme-gradient
    title: The gradients of cummax and cummin accumulate in float16 or bfloat16
    when: {op: [cummax, cummin], dtype: halves, grad: true, length: {min: 3}}
    fails: {kind: precision, output: grad}
    why: The upstream values that belong to one extreme are added in the dtype, so bfloat16 -256, 1 and 256 give 0.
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
    fails: {kind: precision, output: values}
    why: >-
      x.at[index].add adds one element at a time into the result, so bfloat16 256 + 1 + 1 stays 256. BCOO's
      sum_duplicates and todense are built on it.
    case:
      op: index_add
      inputs:
        x: {dtype: bfloat16, values: [256]}
        index: {dtype: int64, values: [0, 0]}
        source: {dtype: bfloat16, values: [1, 1]}

  - id: jax-float16-sum-of-exponentials
    title: logsumexp and the softmaxes of a long float16 row overflow
    when: {op: [logsumexp, softmax, log_softmax], dtype: float16, length: {min: 65520}}
    fails: {kind: [nonfinite, value, precision], got: '-?inf|nan|-?0\.0'}
    why: The sum of the shifted exponentials is rounded to float16, so 65,536 zeros give a logsumexp of inf and not 11.09.
    case:
      op: logsumexp
      inputs:
        x: {dtype: float16, shape: [65536], fill: 0}

  - id: jax-half-exponentials
    title: logsumexp and the softmaxes round every step to float16 or bfloat16
    when: {op: [logsumexp, softmax, log_softmax], dtype: halves}
    fails: precision
    why: >-
      They are chains of max, sub, exp, sum and log in the input's dtype. The log-probability of a likely class
      loses every digit: float16 [0, -8] gives 0 and not -0.000335.
    case:
      op: log_softmax
      inputs:
        x: {dtype: float16, values: [0, -8]}

  - id: jax-half-std
    title: std rounds the variance to float16 or bfloat16 before its square root
    when: {op: std, dtype: halves}
    fails: precision
    why: The float16 std of [-3000, 3000] is inf, and that of [0, 0.0002] is 0.
    case:
      op: std
      inputs:
        x: {dtype: float16, values: [-3000, 3000]}
      args: {correction: 0}

  - id: jax-half-norm
    title: vector_norm takes powers in float16 or bfloat16
    when: {op: vector_norm, dtype: halves, args.ord: {not: [1, inf, -inf]}}
    fails: precision
    why: A float16 square overflows from 256 on, so the norm of [300, 400] is inf and not 500.
    case:
      op: vector_norm
      inputs:
        x: {dtype: float16, values: [300, 400]}

  - id: jax-half-standardize
    title: standardize rounds every step to float16 or bfloat16
    when: {op: layer_norm, dtype: halves}
    fails: precision
    why: Even with algorithm="stable" a float16 square overflows, so [-300, 300] gives zeros and not [-1, 1].
    against_docs: "jax.nn.standardize: the result has zero mean and unit variance"
    case:
      op: layer_norm
      inputs:
        x: {dtype: float16, values: [-300, 300]}

  - id: jax-integer-norm
    title: vector_norm of integers works in integers
    when: {op: vector_norm, dtype: [ints, bool]}
    fails: [dtype, {kind: unexpected-error, message: not inexact|negative powers}]
    why: >-
      It never casts to a float, as NumPy does. The exponent 1/3 becomes 0, so the 3-norm of int32 [3, 4, 5] is
      the integer 1. The orders 0 and 0.5 raise.
    against_docs: "jax.numpy.linalg.vector_norm: an implementation of numpy.linalg.vector_norm"
    case:
      op: vector_norm
      inputs:
        x: {dtype: int32, values: [3, 4, 5]}
      args: {ord: 3}
      dialect: {int_statistics: float}

  - id: jax-integer-norm-wraps
    title: The 2-norm of large 64-bit integers wraps around
    when: {op: vector_norm, dtype: [int64, uint64], args.ord: 2, result.magnitude: {min: 3.03e9}}
    fails: [value, nonfinite]
    why: It squares and adds in the integer dtype, so the norm of int64 [4294967296] is 0.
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
    fails: {kind: [value, nonfinite], output: values}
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
    fails: {kind: nonfinite, output: grad, got: nan}
    why: >-
      Its backward pass is a tree of logaddexp, which joins two masked elements before it meets a finite one. For
      [0, -inf, -inf, -inf] the gradient is [4, 0, nan, nan].
    case:
      op: logcumsumexp
      inputs:
        x: {values: [0, -inf, -inf, -inf]}
      grad: true

  - id: jax-median-of-scalar
    title: The median of a 0-d array with keepdims has a dimension
    when: {op: [median, nanmedian], ndim: 0, args.keepdims: true}
    fails: shape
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
    fails: {kind: [nonfinite, precision], output: values, got: -?inf}
    why: >-
      It adds the two middle values before it halves them, even where they are the same element. The median of
      float16 [40000] is inf.
    against_docs: "jax.numpy.median: the median of array elements"
    case:
      op: median
      inputs:
        x: {dtype: float16, values: [40000]}
