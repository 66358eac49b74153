# ONNX Runtime's elementwise operators and casts. Each was reproduced with onnxruntime 1.32.0 alone.
backend: onnxruntime
checked: "1.32.0"
faults:
  - id: onnxruntime-sigmoid-tail
    title: Sigmoid and Swish lose their negative tail
    when: {op: [sigmoid, silu]}
    fails:
      - {when: {op: sigmoid, dtype: {not: float64}}, at: x < -2, gives: '1 / (1 + exp(-x)) + between(-1.8e-7, 1.8e-7)'}
      - {when: {op: silu, dtype: {not: float64}}, at: x < -2, gives: 'x * (1 / (1 + exp(-x)) + between(-1.8e-7, 1.8e-7))'}
      - {when: {op: sigmoid, dtype: float64}, at: x < -2, gives: 1 - 1 / (1 + exp(x))}
      - {when: {op: silu, dtype: float64}, at: x < -2, gives: x * (1 - 1 / (1 + exp(x)))}
    why: >-
      The gate is 1/2 plus a rational function in float32, and 1 less the gate of -x in float64, so its error does
      not shrink with it. The sigmoid of -18 is 0 and not 1.5e-8, and that of -10 has three right digits.
    against_docs: "ONNX's Sigmoid: y = 1 / (1 + exp(-x))"
    case:
      op: sigmoid
      inputs:
        x: {values: [-18]}

  - id: onnxruntime-elu-near-zero
    title: Elu and Selu lose their digits just below zero
    when: {op: [elu, selu], holds: negative}
    fails:
      - {when: {op: elu}, at: x < 0, gives: alpha * (exp(x) - 1)}
      - {when: {op: selu}, at: x < 0, gives: 1.7580993408473766 * (exp(x) - 1)}
    why: They subtract 1 from exp(x), so the elu of -1e-10 is 0, and that of -1e-4 has three right digits.
    category: policy
    case:
      op: elu
      inputs:
        x: {values: [-1.0e-10]}

  - id: onnxruntime-double-sine-near-its-zeros
    title: Sin and Cos in float64 lose their digits near their zeros
    when: {op: [sin, cos], dtype: float64}
    fails: {at: abs(x) > 1, kind: value, error: {max: 1.0e-15}}
    why: The argument is reduced with too few digits of pi, so the sine of 3.141592653589793 is -0, and not 1.2e-16.
    category: policy
    case:
      op: sin
      inputs:
        x: {dtype: float64, shape: [8], fill: 3.141592653589793}

  - id: onnxruntime-tanh-of-tiny
    title: Tanh is tens of ulps off near the smallest normal float32
    when: {op: tanh, dtype: float32}
    fails: {at: abs(x) < 1e-36, kind: value, error: {max: 2.0e-43}}
    why: Its numerator is 0.005 x, which is subnormal there. The tanh of 1.1754944e-38 is 1.1754983e-38.
    category: policy
    case:
      op: tanh
      inputs:
        x: {values: [1.1754944e-38]}

  - id: onnxruntime-double-tanh-saturates-early
    title: Tanh in float64 reaches 1 too early
    when: {op: tanh, dtype: float64}
    fails: {at: abs(x) > 17.6 and abs(x) < 18, gives: sign(x)}
    why: The tanh of 17.78 is 1, which is 6.5 ulps off.
    category: policy
    depends_on: a processor with fused multiply-add
    case:
      op: tanh
      inputs:
        x: {dtype: float64, shape: [8], fill: 17.772226855966963}

  - id: onnxruntime-mish-underflows
    title: Mish is tens of ulps off just before it underflows
    when: {op: mish, dtype: float32}
    fails: {at: x < -83, kind: value, error: {max: 2.0e-41}}
    why: It takes the Tanh of a tiny Softplus, and so has the fault of Tanh there.
    category: policy
    case:
      op: mish
      inputs:
        x: {values: [-86.62171]}

  - id: onnxruntime-integer-pow-through-float64
    title: Pow of integers passes through float64
    when: {op: pow, dtype: [int32, int64]}
    fails:
      - {when: {dtype: int32}, at: abs(x) ** y >= 2 ** 31, gives: -2147483648}
      - {when: {dtype: int64}, at: abs(x) ** y >= 2 ** 63, kind: value, got: '-9223372036854775808'}
      - {when: {dtype: int64}, at: abs(x) ** y >= 2 ** 53, gives: x ** y}
      - {when: {dtype: int64}, at: x == -1 and y > 2 ** 53, gives: 1}
    why: 3 to the power of 39 is 11 too small. A power that does not fit is the dtype's least value, and does not wrap.
    category: policy
    case:
      op: pow
      inputs:
        x: {dtype: int64, values: [3]}
        y: {dtype: int64, values: [39]}

  - id: onnxruntime-clip-without-a-limit
    title: Clip with one limit makes an infinity on the other side finite
    when: {op: clip, holds: infinite, inputs: {max: 2}}
    fails: {at: isinf(x), gives: sign(x) * largest}
    why: An absent limit stands for the dtype's largest or least finite value.
    category: documented
    documented_in: "ONNX's Clip: min and max default to numeric_limits::lowest() and numeric_limits::max()"
    case:
      op: clip
      inputs:
        x: {values: [.inf]}
        min: {values: 0}

  - id: onnxruntime-where-loses-negative-zero
    title: Where gives 0 for a chosen -0
    when: {op: where, dtype: floats, any.holds: negative_zero}
    fails: {at: exact == 0, kind: value, got: '0(\.0)?'}
    why: The kernel selects each side against zeros, and then merges the two by taking what is not zero.
    against_docs: "ONNX's Where: behaves like numpy.where"
    case:
      op: where
      inputs:
        condition: {dtype: bool, values: [true]}
        x: {values: [-0.0]}
        y: {values: [1]}

  - id: onnxruntime-casts-round-twice
    title: Cast to a float of 8 or 16 bits rounds twice, through float32
    when:
      - {op: astype, dtype: float64, args.dtype: [halves, float8_e4m3fn, float8_e5m2]}
      - {op: astype, dtype: [int32, int64, uint32, uint64], args.dtype: bfloat16}
    fails: {instead: computes in float32}
    why: A value just past a tie becomes the tie, and then goes to even. So 2^30 + 2^22 + 1 becomes 2^30 in bfloat16.
    category: policy
    case:
      op: astype
      inputs:
        x: {dtype: int32, values: [1077936129]}
      args: {dtype: bfloat16}

  - id: onnxruntime-float8-negative-zero-is-true
    title: Cast makes true of a float8 -0
    when: {op: astype, dtype: [float8_e4m3fn, float8_e5m2], args.dtype: bool, holds: negative_zero}
    fails: {at: x == 0, kind: value, got: 'True'}
    why: The other floats give false for both zeros.
    against_docs: "ONNX's Cast: to bool, +/- 0.0 to False; all else to True"
    case:
      op: astype
      inputs:
        x: {dtype: float8_e4m3fn, values: [-0.0]}
      args: {dtype: bool}
