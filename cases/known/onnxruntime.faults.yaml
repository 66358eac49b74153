# ONNX Runtime's CPU provider. Each was reproduced with onnxruntime alone, in the version of `checked`.
backend: onnxruntime
checked: "1.32.0"
faults:
  - id: onnxruntime-int64-through-float64
    title: ReduceSum, ReduceMean and ReduceProd of int64 pass through float64
    versions: ">=1.27"
    when:
      - {op: [sum, mean], dtype: int64, magnitude: {min: 1e9}}
      - {op: prod, dtype: int64, result.magnitude: {min: 9007199254740992}}
    fails: {instead: computes in float64, error: {max: 1e12}}
    why: The accumulator is a double, so that the result can saturate. The sum of [2^53, 1] is 2^53.
    against_docs: "ONNX's ReduceSum: similar to numpy, but for the default of keepdims"
    case:
      op: sum
      inputs:
        x: {dtype: int64, values: [9007199254740992, 1]}

  - id: onnxruntime-extreme-drops-nan
    title: ReduceMax and ReduceMin drop a NaN, depending on where it stands
    when: {op: [amax, amin], holds: nan, length: {min: 2}}
    fails:
      - {kind: nonfinite, instead: drops NaN}
      # In a vector register, a NaN also wipes out the elements before it.
      - {kind: nonfinite, when: {length: {min: 4}}, gives: x}
    why: The maximum of [1, nan, 2] is 2, and that of [nan, 1, 2] is NaN.
    against_docs: "ONNX's ReduceMax: similar to numpy, but for the default of keepdims"
    case:
      op: amax
      inputs:
        x: {values: [1, nan, 2]}

  - id: onnxruntime-argmax-skips-nan
    title: ArgMax and ArgMin skip a NaN unless it comes first
    when: {op: [argmax, argmin], holds: nan, length: {min: 2}}
    fails: {instead: drops NaN}
    why: ArgMax of [1, nan, 2] is 2, and that of [nan, 1, 2] is 0, so NaN is neither ignored nor the extreme.
    category: policy
    case:
      op: argmax
      inputs:
        x: {values: [[1, nan, 2], [1, 2, 3]]}  # before 1.32, a reduction to one element finds the NaN
      args: {axis: 1}

  - id: onnxruntime-extreme-of-no-bools
    title: ReduceMax and ReduceMin refuse an empty set of bools
    when: {op: [any, all, amax, amin], dtype: bool, empty: true}
    fails: {kind: unexpected-error, message: 'not defined for empty set with bool type|Status Message: $'}
    why: The maximum of no bools should be false, and their minimum true.
    against_docs: "ONNX's ReduceMax: an empty set yields the minimum value of the data type"
    case:
      op: any
      inputs:
        x: {dtype: bool, shape: [2, 0], fill: 0}
      args: {axis: 1}

  - id: onnxruntime-double-log-softmax-drops-nan
    title: LogSoftmax in float64 gives numbers for a row that holds a NaN or an infinity
    when: {op: log_softmax, dtype: float64, result.holds: nan}
    fails:
      - {kind: nonfinite, gives: 'x - max(where(isnan(x), -inf, x)) - log(float32(1e-20))'}
      - kind: nonfinite
        when: {length: {min: 4}}
        gives: >-
          floor = log(float32(1e-20)); top = min(where(isnan(x - y), inf, x - y)) - floor;
          x - minimum(maximum(top, min(where(isnan(x), inf, x))), max(where(isnan(x), -inf, x))) - floor
    why: >-
      The row's sum is NaN, and is replaced by a floor of 1e-20 before its logarithm is taken. The other
      elements come out near +46, or as minus infinity. float32 is right.
    against_docs: "ONNX's LogSoftmax: Log(Softmax(input))"
    case:
      op: log_softmax
      inputs:
        x: {dtype: float64, values: [1, nan, 2]}

  - id: onnxruntime-integer-product-with-zero
    title: A long product of integers that holds a zero is the dtype's least value
    versions: ">=1.27"
    when: {op: prod, dtype: ints, holds: zero, length: {min: 17}}
    fails: {kind: value, instead: computes in float64, got: '-2147483648|-9223372036854775808'}
    why: The float64 accumulator overflows before it meets the zero, and the NaN that follows is cast to an integer.
    against_docs: "ONNX's ReduceProd: similar to numpy, but for the default of keepdims"
    case:
      op: prod
      inputs:
        x: {dtype: int32, shape: [40], fill: 2000000000, set: [{at: [39], value: 0}]}

  - id: onnxruntime-logsumexp-drops-nan
    title: ReduceLogSumExp of an infinity and a NaN is infinite
    versions: ">=1.27"
    when: {op: logsumexp, holds: {all: [infinite, nan]}}
    fails: {kind: nonfinite, instead: drops NaN, got: -?inf}
    why: >-
      The result for [inf, 0, 0, nan] should be NaN, as the sum of the exponentials is. That for [-inf, nan] is
      -inf.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {values: [inf, 0, 0, nan]}

  - id: onnxruntime-unsigned-matmul-of-no-terms
    title: MatMul of unsigned integers fails if the inner size is zero
    when: {op: matmul, dtype: unsigned, length: 0}
    fails: {kind: unexpected-error, message: Tensor type mismatch}
    why: The kernel asks for a signed tensor when it fills the result with zeros.
    against_docs: "ONNX's MatMul: behaves like numpy.matmul"
    case:
      op: matmul
      inputs:
        x: {dtype: uint64, shape: [1, 0], fill: 0}
        y: {dtype: uint64, shape: [0, 1], fill: 0}

  - id: onnxruntime-negative-axis-of-nothing
    title: Reductions of an empty tensor ignore a negative axis
    versions: "<1.32"
    checked: "1.31.0"
    when:
      op: [sum, mean, prod, amax, amin, any, all, logsumexp, vector_norm, argmax, argmin]
      empty: true
      args.axis: {max: -1}
    fails:
      - shape
      - {kind: missing-error, when: {op: [argmax, argmin]}}
      - {kind: unexpected-error, when: {out: true}, message: shape verification failed|has shape}
    why: The axis is not reduced, so the sum of a [2, 0] tensor along -1 is empty. Along 1 it is [0, 0].
    against_docs: "ONNX's ReduceSum: the accepted range of an axis is [-r, r-1]"
    case:
      op: sum
      inputs:
        x: {shape: [2, 0], fill: 0}
      args: {axis: -1}

  - id: onnxruntime-extreme-of-no-integers
    title: ReduceMax and ReduceMin of no integers are zero
    versions: "<1.27"
    checked: "1.26.0"
    when: {op: [amax, amin], dtype: ints, length: 0}
    fails: {kind: value, got: '0'}
    why: The maximum of no int64 values should be the least int64, as that of no floats is minus infinity.
    against_docs: "ONNX's ReduceMax: an empty set yields the minimum value of the data type"
    case:
      op: amax
      inputs:
        x: {dtype: int64, shape: [0, 1], fill: 0}

  - id: onnxruntime-layer-norm-one-pass
    title: LayerNormalization takes the variance as the mean square less the squared mean
    versions: "<1.27"
    checked: "1.26.0"
    when: {op: layer_norm}
    fails:
      - when: {dtype: {not: float64}}
        gives: >-
          m = float32(float32_sum(x) / n);
          v = float32(float32(float32_sum(float32(x) * x) / n) - float32(m * m));
          (x - m) / float32(sqrt(float32(v + float32(eps)))) * weight + bias
      - when: {dtype: float64}
        gives: >-
          m = sum(x) / n; v = sum(x * x) / n - m * m;
          (x - m) / sqrt(maximum(v, 0) + float32(eps)) * weight + bias
      - {kind: nonfinite, got: nan, when: {dtype: float64}, gives: sqrt(sum(x * x) / n - (sum(x) / n) ** 2) + 0 * x}
    why: The two cancel, so in float32 the first element for [10000, 10001, 10002] is -316.2, and not -1.22.
    category: policy
    case:
      op: layer_norm
      inputs:
        x: {values: [10000, 10001, 10002]}
        weight: {values: [1, 1, 1]}

  - id: onnxruntime-logsumexp-of-infinity
    title: ReduceLogSumExp can be NaN if the greatest element is infinite
    versions: "<1.27"
    checked: "1.26.0"
    when: {op: logsumexp, holds: infinite}
    fails: {kind: nonfinite, got: nan, gives: log(sum(exp(x - max(x)))) + max(x)}
    why: The infinity is subtracted from itself, so the result for [inf, -inf, 1] is NaN, and not infinity.
    category: policy
    case:
      op: logsumexp
      inputs:
        x: {values: [inf, -inf, 1]}

  - id: onnxruntime-dot-of-unequal-vectors
    title: MatMul takes two vectors of different lengths
    versions: "<1.26"
    checked: "1.25.0"
    when: {op: matmul, invalid: true, ndim: 1, y.ndim: 1}
    fails: missing-error
    why: It goes by the length of the first, so [1, 2, 3] times [1, 2, 3, 4] is 14.
    against_docs: "ONNX's MatMul: behaves like numpy.matmul"
    case:
      op: matmul
      inputs:
        x: {values: [1, 2, 3]}
        y: {values: [1, 2, 3, 4]}
      expect: {error: shape}

  - id: onnxruntime-layer-norm-of-one-element
    title: LayerNormalization and RMSNormalization refuse rows of one element
    versions: "<1.24"
    checked: "1.23.2"
    when: {op: [layer_norm, rms_norm], length: 1}
    fails: {kind: unexpected-error, message: must be larger than 1}
    why: Both are defined for such a row, and its layer_norm is the bias.
    category: policy
    case:
      op: layer_norm
      inputs:
        x: {values: [[5]]}
        weight: {values: [1]}
