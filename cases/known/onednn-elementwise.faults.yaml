# oneDNN's eltwise, binary and reorder primitives on a CPU. Each was reproduced through the C API alone, with
# 3.2.0 and 3.13.4 unless it says otherwise.
backend: onednn
checked: "3.13.4"
faults:
  - id: onednn-eltwise-drops-nan
    title: relu, clip, hardsigmoid, exp, maximum and minimum turn NaN into a number
    when: {op: [relu, clip, hardsigmoid, exp, maximum, minimum], any.holds: nan}
    fails:
      - {when: {op: relu}, output: values, at: isnan(x), gives: 0}
      - {when: {op: clip}, output: values, at: isnan(x), gives: min}
      - {when: {op: hardsigmoid}, output: values, at: isnan(x), gives: 1}
      - {when: {op: exp}, output: values, at: isnan(x), gives: inf}
      - {when: {op: exp}, output: grad, at: isnan(x), gives: grad * inf}
      - {when: {op: [maximum, minimum]}, at: isnan(x) or isnan(y), gives: [x, y]}
    why: They clamp with the processor's maximum and minimum, which give their second operand if either is NaN.
    category: documented
    documented_in: "API, Input validation notes: NaN may have unexpected consequences"
    case:
      op: relu
      inputs:
        x: {values: [nan]}

  - id: onednn-exp-underflows-early
    title: exp is 0 below -86.99, where it is still a normal float32, and so are sigmoid and silu
    when: {op: [exp, sigmoid, silu, mish, elu, softplus, log_sigmoid], magnitude: {min: 86.9}}
    fails: {at: x < -86.9, gives: 0}
    why: exp(-87) is 0 and not 1.6e-38, and silu(-87) is 0 and not -1.4e-36. No result is subnormal.
    category: policy
    case:
      op: exp
      inputs:
        x: {values: [-87]}

  - id: onednn-elu-near-zero
    title: elu subtracts 1 from exp(x), which cancels near 0
    when: {op: elu, holds: negative}
    fails: {output: values, at: x < 0 and x > -1, gives: alpha * (exp(x) - 1)}
    why: elu(-1e-10) is 0, and elu(-1e-4) has four right digits.
    category: policy
    case:
      op: elu
      inputs:
        x: {values: [-1e-10]}

  - id: onednn-log-absolute-error
    title: log is off by up to 4e-6, even next to 1
    when: {op: log}
    fails: {output: values, gives: 'log(x) + between(-4e-6, 4e-6)'}
    why: log(0.99999994) is -1.5e-6 and not -6e-8, and log(0.75) is off by 74 ulps.
    category: policy
    case:
      op: log
      inputs:
        x: {values: [0.75]}

  - id: onednn-log-of-subnormal
    title: log of any subnormal number is about -88
    when: {op: log, holds: subnormal}
    fails: {output: values, at: x > 0 and x < 1.2e-38, gives: log(x / 2 + 2 ** -127)}
    why: It reads the bits as if they had a leading 1. log(1e-45) is -88.03, and neither -103.3 nor -inf.
    case:
      op: log
      inputs:
        x: {values: [1e-45]}

  - id: onednn-softplus-absolute-error
    title: softplus and log_sigmoid are off by up to 8e-6, so a result near 0 can have the wrong sign
    when: {op: [softplus, log_sigmoid]}
    fails:
      - {when: {op: softplus}, output: values, gives: 'log1p(exp(beta * x)) / beta + between(-8e-6, 8e-6) / beta'}
      - {when: {op: log_sigmoid}, output: values, gives: '-log1p(exp(-x)) + between(-8e-6, 8e-6)'}
    why: softplus(-20) is -1.9e-6 and not 2e-9, so its logarithm is NaN. softplus(-86.5) is 7.6e-6.
    case:
      op: softplus
      inputs:
        x: {values: [-20]}

  - id: onednn-softplus-overflows
    title: softplus is infinite where beta times x overflows
    when: {op: softplus, magnitude: {min: 1e37}}
    fails: {output: values, at: beta * x > 3.4e38, gives: inf}
    why: It divides that product by beta again, where the result is x itself.
    category: policy
    case:
      op: softplus
      inputs:
        x: {values: [2e38]}
      args: {beta: 2}

  - id: onednn-mish-of-negatives
    title: mish of a negative number loses its digits, and is 0 from about -16.6
    when: {op: mish, least: {max: -2}}
    fails: {output: values, at: x < -2, gives: 's = (1 + exp(x)) ** 2; x * (s - 1) / (s + 1)'}
    why: It takes (1 + exp(x))^2 - 1, which cancels. mish(-17) is 0 and not -7e-7.
    category: policy
    case:
      op: mish
      inputs:
        x: {values: [-17]}

  - id: onednn-mish-gradient-of-huge-values
    title: The gradient of mish is infinite from about 1e14 on, and NaN below -8e37
    when: {op: mish, grad: true, magnitude: {min: 1e13}}
    fails:
      - {output: grad, at: x > 1e13, gives: ['grad * between(1, 1.0001)', inf * grad]}
      - {output: grad, at: x > 1e13 or x < -8e37, gives: nan}
    why: The formula in the docs has a term 4x beside its exponentials, and their product overflows.
    category: policy
    case:
      op: mish
      inputs:
        x: {values: [1e20]}
      grad: {values: [1]}

  - id: onednn-gelu-of-huge-values
    title: gelu overflows above 1.7e38, and is NaN for infinity
    depends_on: a CPU with AVX-512
    when:
      - {op: gelu, greatest: {min: 1.7e38}}
      - {op: gelu, holds: inf}
    fails: {output: values, at: x > 1.7e38, gives: 'where(isinf(x), nan, inf)'}
    why: gelu(2e38) is inf, as if x were multiplied by 1 + erf before that is halved. The code for AVX2 is right.
    case:
      op: gelu
      inputs:
        x: {values: [2e38]}

  - id: onednn-pow-as-root
    title: pow with the exponent 0.5 has the special values of a square root
    when: {op: pow, y.greatest: 0.5}
    fails: {output: values, at: x == -inf or x == 0, gives: sqrt(x)}
    why: So (-inf) ** 0.5 is NaN and not inf, and (-0.0) ** 0.5 is -0.
    category: policy
    case:
      op: pow
      inputs:
        x: {values: [-inf]}
        y: {scalar: 0.5}

  - id: onednn-int32-relu-overflows
    title: relu of an int32 near the largest is the least
    when: {op: relu, dtype: int32, greatest: {min: 2147483584}}
    fails: {at: x >= 2147483584, gives: -2147483648}
    why: It goes through float32, where the value rounds to 2^31, and the conversion back does not saturate.
    against_docs: "Data Types: conversions to integral types saturate"
    case:
      op: relu
      inputs:
        x: {dtype: int32, values: [2147483647]}

  - id: onednn-greater-of-nan
    title: greater and greater_equal are true for NaN, except in a vector
    when: {op: [greater, greater_equal], any.holds: nan, result.ndim: {min: 2}}
    fails: {at: isnan(x) or isnan(y), gives: 1}
    why: The generated kernel asks whether x is not less, or not less or equal, and both hold for NaN.
    category: documented
    documented_in: "API, Input validation notes: NaN may have unexpected consequences"
    checked: "3.2.0"
    case:
      op: greater
      inputs:
        x: {values: [[nan, 1], [1, 1]]}
        y: {values: [[0, 0], [0, 0]]}

  - id: onednn-reorder-loses-the-sign-of-zero
    title: A cast from float32 to float16 turns -0 into 0
    depends_on: a CPU without instructions for float16, on which the reorder is the reference one
    when: {op: astype, holds: negative_zero}
    fails: {at: x == 0, gives: 0}
    why: The reorder adds a zero point of 0 to each value.
    category: policy
    case:
      op: astype
      inputs:
        x: {values: [-0.0]}
      args: {dtype: float16}

  - id: onednn-cast-rounds-twice
    title: A cast from int32 to bfloat16 rounds twice, through float32
    versions: ">=3.3"
    depends_on: a CPU on which oneDNN has bfloat16, such as one with AVX-512
    when: {op: astype, dtype: int32, args.dtype: bfloat16, magnitude: {min: 16777217}}
    fails: {gives: stored(float32(x))}
    why: A value just past a tie becomes the tie, and then goes to even.
    category: policy
    case:
      op: astype
      inputs:
        x: {dtype: int32, values: [1077936129]}
      args: {dtype: bfloat16}

  - id: onednn-quantize-adds-before-rounding
    title: quantize adds the zero point before it rounds
    when: {op: quantize, zero_point.magnitude: {min: 1}}
    fails: {gives: rint(x / scale + zero_point)}
    why: With an odd zero point each tie goes the other way than in PyTorch and ONNX. 0.5 with a zero point of 1 gives 2.
    category: policy
    case:
      op: quantize
      inputs:
        x: {values: [0.5]}
        scale: {values: 1}
        zero_point: {dtype: int32, values: 1}
