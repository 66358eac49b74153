# PaddlePaddle's elementwise ops and casts on a CPU. Each was reproduced with paddlepaddle 3.3.1 alone.
backend: [paddle, paddle-static]
checked: "3.3.1"
device: cpu
faults:
  - id: paddle-sqrt-of-extremes
    title: sqrt in float32 is NaN at infinity and wrong for subnormal numbers, among eight elements or more
    when: {op: sqrt, result.dtype: float32, size: {min: 8}}
    fails:
      - {at: x == inf, gives: nan}
      - {at: x >= 0 and x < 1.1754944e-38, gives: 0}
      - {at: x < 0 and x > -1.1754944e-38, gives: inf}
      - {output: values, kind: value, ulps: {max: 4}}
      - {output: grad, at: abs(x) < 1.1754944e-38 or x == inf, gives: 0.5 * grad / y}
    why: >-
      A vector takes x times the processor's estimate of 1 / sqrt(x). Four infinities are right, and eight are NaN.
      Other values are up to 3 ulps off.
    case:
      op: sqrt
      inputs:
        x: {shape: [8], fill: .inf}

  - id: paddle-rsqrt-of-subnormal
    title: rsqrt of a subnormal float32 is infinite, among eight elements or more
    when: {op: rsqrt, dtype: float32, holds: subnormal, size: {min: 8}}
    fails:
      - {at: abs(x) < 1.1754944e-38, gives: [inf, -inf]}
      - {output: grad, at: abs(x) < 1.1754944e-38, gives: -0.5 * grad * y * y * y}
    why: The processor's estimate reads it as zero. The rsqrt of 1e-40 is 1e20.
    case:
      op: rsqrt
      inputs:
        x: {shape: [8], fill: 1.0e-40}

  - id: paddle-relu-drops-nan
    title: relu of NaN is 0
    when: {op: relu, holds: nan}
    fails: {at: isnan(x), gives: 0}
    why: A NaN that arose in one layer is then lost in the next.
    category: policy
    case:
      op: relu
      inputs:
        x: {values: [.nan, 1]}

  - id: paddle-softplus-tail
    title: softplus, log_sigmoid and mish lose their small tail
    when: {op: [softplus, log_sigmoid, mish]}
    fails:
      - {when: {op: softplus}, output: values, at: beta * x < 0, gives: log(1 + exp(beta * x)) / beta}
      - {when: {op: softplus, dtype: float32}, output: values, at: beta * x < -16.6, gives: 0}
      - {when: {op: log_sigmoid}, output: values, at: x > 0, gives: -log(1 + exp(-x))}
      - {when: {op: mish}, output: values, at: x < 0, gives: x * tanh(log(1 + exp(x)))}
      - when: {op: mish}
        output: grad
        at: x < 0
        gives: s = log(1 + exp(x)); t = tanh(s); grad * (t + x * (1 - t * t) * (1 - exp(-s)))
    why: They take log(1 + exp(x)) as it is written, so the softplus of -17 is 0, and not 4.1e-8.
    case:
      op: softplus
      inputs:
        x: {values: [-17]}

  - id: paddle-log-sigmoid-of-minus-infinity
    title: log_sigmoid of minus infinity is NaN
    when: {op: log_sigmoid, holds: -inf}
    fails: {at: x == -inf, gives: nan}
    why: It shifts by max(-x, 0), and so subtracts infinity from itself.
    case:
      op: log_sigmoid
      inputs:
        x: {values: [-.inf, 1]}

  - id: paddle-elu-near-zero
    title: elu and selu lose their digits just below zero
    when: {op: [elu, selu], holds: negative}
    fails:
      - {when: {op: elu}, output: values, at: x < 0, gives: 'between(alpha, float32(alpha)) * (exp(x) - 1)'}
      - {when: {op: selu}, output: values, at: x < 0, gives: 'between(1.7580993, 1.7580995) * (exp(x) - 1)'}
    why: They subtract 1 from exp(x), so the elu of -1e-10 is 0.
    category: policy
    case:
      op: elu
      inputs:
        x: {values: [-1.0e-10]}

  - id: paddle-activation-constants-in-float32
    title: selu, elu and hardsigmoid in float64 hold their constants in float32
    when: {op: [selu, elu, hardsigmoid], dtype: float64}
    fails:
      - {when: {op: [selu, elu]}, gives: 'exact * (1 + between(-1e-7, 1e-7))'}
      - {when: {op: selu}, output: grad, at: x < 0, gives: 'exact + grad * between(-2e-7, 2e-7)'}
      - {when: {op: hardsigmoid}, output: values, gives: 'minimum(maximum(x * float32(1 / 6) + 0.5, 0), 1)'}
      - {when: {op: hardsigmoid}, output: grad, gives: 'grad * float32(1 / 6) * (y > 0 and y < 1)'}
    why: The results are right to about seven digits. The selu of 0.75 is 0.78802577, and not 0.78802574.
    category: policy
    case:
      op: selu
      inputs:
        x: {dtype: float64, values: [0.75]}

  - id: paddle-gates-overflow
    title: gelu and hardswish overflow on large finite values
    when: {op: [gelu, hardswish], magnitude: {min: 5.0e+37}}
    fails:
      - {when: {op: gelu}, output: values, at: x > largest / 2.01, gives: inf}
      - {when: {op: hardswish}, output: values, at: x > largest / 6.01, gives: inf}
      - {when: {op: hardswish}, output: grad, at: abs(x) > largest / 2.01, gives: nan}
    why: They multiply by 2 or by 6 before they divide, so the gelu of 2e38 is infinite.
    case:
      op: gelu
      inputs:
        x: {values: [2.0e+38, 1]}

  - id: paddle-gradient-of-huge
    title: The gradients of asinh, acosh and the tanh form of gelu are NaN where the square of x overflows
    when: {op: [asinh, acosh, gelu], grad: true, magnitude: {min: 1.0e+19}}
    fails: {output: grad, at: abs(x) > sqrt(largest) / 1.01, gives: nan}
    why: The gradient of asinh at 1e20 in float32 should be 1e-20.
    case:
      op: asinh
      inputs:
        x: {shape: [8], fill: 1.0e+20}
      grad: true

  - id: paddle-exp-floor
    title: exp never falls below 2.9e-39 in float32, or 5.6e-309 in float64
    when: {op: [exp, logaddexp], result.dtype: [float32, float64]}
    fails:
      - {when: {result.dtype: float32}, kind: value, error: {max: 3.0e-39}}
      - {when: {result.dtype: float64}, kind: value, error: {max: 5.6e-309}}
      - {when: {op: exp}, output: grad, at: x < -87, gives: grad * y}
    why: The vector code clamps its argument, so even exp(-inf) is not 0.
    case:
      op: exp
      inputs:
        x: {shape: [8], fill: -.inf}

  - id: paddle-silu-gradient-of-extremes
    title: The gradient of silu is wrong far from zero
    when: {op: silu, grad: true, magnitude: {min: 80}}
    fails:
      - {output: grad, at: x < -83, gives: [nan, inf, -inf, 0]}
      - {output: grad, at: x > largest / 1e15, gives: 'grad * between(1, 2.01)'}
    why: >-
      It multiplies x by exp(-x), which overflows on one side and has a floor on the other. At -100 the gradient
      is NaN, and at 3e38 it is 1.9.
    case:
      op: silu
      inputs:
        x: {values: [-100, 1]}
      grad: true

  - id: paddle-gradient-at-infinity
    title: The gradients of abs and copysign are NaN at an infinity
    when: {op: [abs, copysign], grad: true, holds: infinite}
    fails: {output: grad, at: isinf(x), gives: nan}
    why: They take the sign as x over the result.
    category: policy
    case:
      op: abs
      inputs:
        x: {values: [.inf, 1]}
      grad: true

  - id: paddle-hypot-as-written
    title: hypot overflows and underflows on the way
    when: {op: hypot}
    fails:
      - {output: values, gives: sqrt(x * x + y * y)}
      - {output: values, at: x * x + y * y >= largest, gives: nan}
      - {output: values, at: x * x + y * y < 1.2e-38, gives: 0}
      - output: grad
        at: x * x + y * y >= largest or x * x + y * y < 1.2e-38
        gives: [nan, inf, -inf, 0, grad * x / sqrt(x * x + y * y), grad * y / sqrt(x * x + y * y)]
    why: It is sqrt(x^2 + y^2) in Python, so the hypot of 3e-30 and 4e-30 is 0, and that of 3e30 and 4e30 infinite.
    device: any
    case:
      op: hypot
      inputs:
        x: {values: [3.0e-30, 3]}
        y: {values: [4.0e-30, 4]}

  - id: paddle-logaddexp-of-infinities
    title: logaddexp of two equal infinities is NaN
    when: {op: logaddexp}
    fails:
      - {at: isinf(x) and x == y, gives: nan}
      - {output: grad, at: abs(x - y) >= largest, gives: nan}
    why: It subtracts one from the other. Two log-probabilities of minus infinity should give minus infinity.
    device: any
    case:
      op: logaddexp
      inputs:
        x: {values: [-.inf, 1]}
        y: {values: [-.inf, 1]}

  - id: paddle-logit-of-subnormal
    title: logit takes a subnormal number for the smallest normal one
    when: {op: logit, holds: subnormal}
    fails:
      - {when: {dtype: float32}, at: x < 1.1754944e-38, gives: log(1.1754944e-38)}
      - {when: {dtype: float64}, at: x < 2.3e-308, gives: log(2.2250738585072014e-308)}
    why: The logit of 1e-45 is -87.3, and not -103.3.
    case:
      op: logit
      inputs:
        x: {shape: [8], fill: 1.0e-45}

  - id: paddle-erfinv-near-zero
    title: erfinv loses its digits near zero, and overflows just below 1
    when: {op: erfinv}
    fails:
      - {when: {dtype: float32}, output: values, at: abs(x) < 0.1, kind: value, error: {max: 6.0e-8}}
      - {when: {dtype: float64}, output: values, at: abs(x) < 0.1, kind: value, error: {max: 1.2e-16}}
      - {at: x < 1 and stored(x + 1) == 2, gives: [inf, -inf]}
    why: It takes the normal quantile of (x + 1) / 2, so the erfinv of 1e-10 is 0.
    case:
      op: erfinv
      inputs:
        x: {values: [1.0e-10]}

  - id: paddle-erfinv-outside-its-domain
    title: erfinv is infinite, and not NaN, beyond 1 and -1
    when: {op: erfinv}
    fails:
      - {output: values, at: abs(x) > 1, gives: sign(x) * inf}
      - {output: grad, at: abs(x) > 1, gives: grad * inf}
    why: No number has the error function 1.5.
    category: policy
    case:
      op: erfinv
      inputs:
        x: {values: [1.5, 0.5]}

  - id: paddle-erf-of-tiny
    title: erf is tens of ulps off near the smallest normal float32
    when: {op: erf, dtype: float32}
    fails: {at: abs(x) < 1e-36, kind: value, error: {max: 1.0e-43}}
    why: The numerator of its rational function is subnormal there.
    category: policy
    case:
      op: erf
      inputs:
        x: {values: [1.1754944e-38]}

  - id: paddle-tan-beside-a-far-pole
    title: tan in float64 is 14 ulps off at the number that lies nearest to a pole
    when: {op: tan, dtype: float64, magnitude: {min: 1.0e+200}}
    fails: {at: abs(exact) > 1e15, kind: value, ulps: {max: 16}}
    why: The argument is reduced with too few digits of pi.
    category: policy
    depends_on: the C library's tan
    case:
      op: tan
      inputs:
        x: {dtype: float64, values: [5.319372648326541e+255]}

  - id: paddle-digamma-gradient
    title: The gradient of digamma is wrong below -6, and for huge values
    when: {op: digamma, grad: true}
    fails:
      - {output: grad, at: x < -5, instead: returns garbage}
      - {output: grad, at: x > 1e19, gives: 'exact * between(0.5, 1.01)'}
    why: >-
      It sums nine terms of the zeta function and then takes an asymptotic series, which holds only once the terms
      are positive. At -8.67 the gradient is 7e16 and not 13.
    case:
      op: digamma
      inputs:
        x: {values: [-20.5, 1, 2]}
      grad: true

  - id: paddle-equal-within-1e-15
    title: equal and not_equal take floats that differ by less than 1e-15 for equal
    when: {op: [equal, not_equal], any.dtype: [floats, complex64, complex128]}
    fails:
      - {when: {op: equal}, at: abs(x - y) < 1.01e-15, gives: 1}
      - {when: {op: not_equal}, at: abs(x - y) < 1.01e-15, gives: 0}
    why: So 1e-20 equals 0, and 1 equals the next float64.
    against_docs: "paddle.equal: returns the truth value of x == y"
    case:
      op: equal
      inputs:
        x: {values: [1.0e-20, 1, 2]}
        y: {values: [0, 1, 3]}

  - id: paddle-scale-loses-negative-zero
    title: Negation, and arithmetic with a Python number, give 0 for -0
    when:
      - {op: negative}
      - {op: [multiply, divide, subtract, add], any.layout: scalar}
    fails: {gives: 'where(exact == 0, 0, exact)'}
    why: They go through the kernel scale, which adds a bias of 0 to the product.
    category: policy
    device: any
    case:
      op: negative
      inputs:
        x: {values: [0, 1]}

  - id: paddle-remainder-sign-of-zero
    title: A remainder of zero has the sign of x, and not of y
    when: {op: remainder, result.dtype: floats}
    fails: {at: exact == 0, gives: 0}
    why: The remainder of -3 by 1 is -0. Python's is 0.
    category: policy
    case:
      op: remainder
      inputs:
        x: {values: [-3, 3]}
        y: {values: [1, 2]}

  - id: paddle-integer-pow-through-float64
    title: pow of integers passes through float64
    when: {op: pow, result.dtype: [int32, int64]}
    fails:
      - {when: {result.dtype: int32}, at: abs(x) ** y >= 2 ** 31, gives: -2147483648}
      - {when: {result.dtype: int64}, at: abs(x) ** y >= 2 ** 63, kind: value, got: '-9223372036854775808'}
      - {when: {result.dtype: int64}, at: abs(x) ** y >= 2 ** 53, gives: x ** y}
      - {when: {result.dtype: int64}, at: x == -1 and y > 2 ** 53, gives: 1}
    why: 3 to the power of 39 is 11 too small. A power that does not fit is the dtype's least value, and does not wrap.
    category: policy
    case:
      op: pow
      inputs:
        x: {dtype: int64, values: [3]}
        y: {dtype: int64, values: [39]}

  - id: paddle-pow-of-a-number
    title: pow rounds a Python exponent to float32, and loses the sign of a zero
    backend: paddle
    when: {op: pow, y.layout: scalar, result.dtype: floats}
    fails:
      - {when: {dtype: float64}, output: values, gives: x ** float32(y)}
      - {when: {dtype: float64}, output: grad, gives: grad * float32(y) * x ** (float32(y) - 1)}
      - {at: exact == 0, gives: 0}
      - {at: x == -inf, gives: [inf, nan]}
    why: A float64 2 to the power of 0.1 is right to nine digits.
    case:
      op: pow
      inputs:
        x: {dtype: float64, values: [2]}
        y: {scalar: 0.1}

  - id: paddle-trunc-of-int64
    title: trunc of int64 passes through float64
    when: {op: trunc, dtype: int64, magnitude: {min: 9007199254740992}}
    fails:
      - {gives: float64(x)}
      - {at: x > 9.2e18, kind: value, got: '-9223372036854775808'}
    why: An integer should stay as it is, but 2^53 + 1 becomes 2^53.
    case:
      op: trunc
      inputs:
        x: {dtype: int64, values: [9007199254740993]}

  - id: paddle-clip-without-a-limit
    title: clip with one limit also cuts the other side
    when: {op: clip, inputs: {max: 2}}
    fails:
      - {when: {dtype: int32}, at: x > 2147483519, gives: 2147483519}
      - {when: {dtype: int64}, at: x > 9.2233e18, kind: value, error: {max: 5.5e+11}}
      - {when: {dtype: floats}, output: values, at: isinf(x), gives: sign(x) * largest}
      - {when: {dtype: floats}, output: grad, at: abs(x) >= largest, gives: 0}
    why: An absent limit stands for the largest finite float, or for an integer somewhat below the largest.
    device: any
    case:
      op: clip
      inputs:
        x: {dtype: int32, values: [2147483647]}
        min: {scalar: 0}

  - id: paddle-where-of-a-number
    title: where makes a float32 or an int64 tensor of a Python number
    when: {op: where, any.layout: scalar}
    fails:
      - {kind: unexpected-error, message: Type promotion only support}
      - {when: {result.dtype: float64}, gives: float32(exact)}
    why: So it refuses a 0 beside floats, and 0.1 beside float64 is right to eight digits.
    against_docs: "paddle.where: x and y may each be a Tensor or a scalar"
    device: any
    case:
      op: where
      inputs:
        condition: {dtype: bool, values: [true, false]}
        x: {scalar: 0}
        y: {values: [1, 2]}

  - id: paddle-bitwise-ignores-out
    title: The bitwise functions leave out= as it was
    backend: paddle
    when: {op: [bitwise_and, bitwise_or, bitwise_xor, bitwise_invert], out: true}
    fails:
      - {when: {in_place: true}, gives: [x, y]}
      - {when: {in_place: false}, kind: [unwritten, shape]}
      - {when: {in_place: false}, instead: returns garbage}
    why: They return the right result, but in a new tensor.
    against_docs: "paddle.bitwise_and: out is the result of the operation"
    case:
      op: bitwise_and
      inputs:
        x: {dtype: int32, values: [6, 3]}
        y: {dtype: int32, values: [3, 5]}
      out: x

  - id: paddle-complex-near-zero
    title: Complex expm1 and log1p lose their digits near zero
    when: {op: [expm1, log1p], dtype: [complex64, complex128]}
    fails:
      - {when: {dtype: complex64}, at: abs(exact) < 0.5, kind: value, error: {max: 2.4e-7}}
      - {when: {dtype: complex128}, at: abs(exact) < 0.5, kind: value, error: {max: 4.5e-16}}
    why: They subtract or add 1 as written, so the expm1 of 1e-10 + 0j is 0.
    case:
      op: expm1
      inputs:
        x: {dtype: complex64, values: [1.0e-10]}

  - id: paddle-complex-infinities
    title: Complex exp, log2 and negation have a NaN part beside an infinite one
    when: {op: [exp, log2, negative], dtype: [complex64, complex128]}
    fails:
      - {at: not isfinite(exact.real) or isinf(x.real) or isinf(x.imag), gives: nan}
      - {when: {op: negative}, at: not isfinite(x.real + x.imag), gives: nan}
      - {when: {op: exp}, at: exp(x.real) > largest / 1.01, gives: sign(exact) * inf}
    why: They multiply or divide as complex numbers, so the log2 of 0 is -inf + NaN j, and exp(inf) is inf + NaN j.
    category: policy
    case:
      op: log2
      inputs:
        x: {dtype: complex64, values: [0, 2]}

  - id: paddle-complex-exp-in-float32
    title: exp of complex128 is taken in float32
    when: {op: exp, dtype: complex128}
    fails:
      gives:
        - >-
          angle = float32(x.imag); part = where(x == x.real, cos(angle), sin(angle));
          float32(exp(float32(x.real))) * part * (1 + between(-4e-7, 4e-7)) + between(-2e-45, 2e-45)
        - >-
          angle = float32(x.imag); part = where(x.real == x.imag, between(cos(angle), sin(angle)), nan);
          float32(exp(float32(x.real))) * part * (1 + between(-4e-7, 4e-7)) + between(-2e-45, 2e-45)
    why: So it is right to seven digits, and overflows from 89 up.
    case:
      op: exp
      inputs:
        x: {dtype: complex128, values: [1]}

  - id: paddle-complex-log1p-branch
    title: Complex log1p loses the sign of an imaginary -0, and so takes the other side of its cut
    when: {op: log1p, dtype: [complex64, complex128], holds: negative_zero}
    fails: {at: x.imag == 0, gives: -exact.imag}
    why: It adds 1 + 0j first. The log1p of -10 - 0j has the imaginary part pi, and should have -pi.
    category: policy
    case:
      op: log1p
      inputs:
        x: {dtype: complex64, values: ['-10-0j']}

  - id: paddle-tiny-to-float16
    title: Values between 1.6e-27 and 6.6e-24 become up to 1.2e-4 in float16
    when: {op: [astype, exp, erf], result.dtype: float16}
    fails:
      - {when: {op: astype}, at: abs(x) > 1.6e-27 and abs(x) < 6.7e-24, kind: [value, precision], error: {max: 1.3e-4}}
      - {when: {op: exp}, at: x > -62 and x < -53, kind: [value, precision], error: {max: 1.3e-4}}
      - {when: {op: erf}, output: grad, at: abs(x) > 7 and abs(x) < 8, kind: [value, precision], error: {max: 1.0e-3}}
    why: >-
      They should become 0. The conversion shifts by the difference of the exponents, and a shift by 64 or more
      wraps around. It is in every float16 kernel, so exp(-53.375) is 0.00012.
    case:
      op: astype
      inputs:
        x: {values: [6.0e-24]}
      args: {dtype: float16}

  - id: paddle-casts-round-twice
    title: A cast to a float of 8 or 16 bits rounds twice, through float32
    when:
      - {op: astype, dtype: [float64, complex128], args.dtype: [halves, float8_e4m3fn, float8_e5m2]}
      - {op: astype, dtype: [int32, int64], args.dtype: bfloat16}
    fails: {output: values, gives: stored(float32(x))}
    why: A value just past a tie becomes the tie, and then goes to even. So 1 + 2^-11 + 2^-52 becomes 1 in float16.
    category: policy
    case:
      op: astype
      inputs:
        x: {dtype: float64, values: [1.0004882812500002]}
      args: {dtype: float16}

  - id: paddle-float8-saturation
    title: A cast to float8_e4m3fn makes 448 of NaN, and both float8 casts overflow just below where they saturate
    backend: paddle
    when: {op: astype, args.dtype: [float8_e4m3fn, float8_e5m2]}
    fails:
      - {when: {args.dtype: float8_e4m3fn}, at: isnan(x), gives: [448, -448]}
      - {when: {args.dtype: float8_e4m3fn}, at: abs(x) > 464 and abs(x) < 480, gives: nan}
      - {when: {args.dtype: float8_e5m2}, at: abs(x) > 61439 and abs(x) < 65536, gives: sign(x) * inf}
    why: >-
      They saturate from 480 and 65536 up. Just below, rounding carries into the bits of NaN or of infinity, so 470
      becomes NaN and 1000 becomes 448.
    case:
      op: astype
      inputs:
        x: {values: [.nan, 470, 1]}
      args: {dtype: float8_e4m3fn}

  - id: paddle-static-numbers-in-float32
    title: A static graph rounds Python numbers to float32
    backend: paddle-static
    when:
      - {op: [add, subtract, multiply, divide, clip], any.layout: scalar, result.dtype: [float64, int32, int64]}
      - {op: clip, inputs: {max: 2}, dtype: [int32, int64]}
      - {op: [attention, avg_pool, kl_div], dtype: float64}
    fails:
      - {when: {op: add}, gives: [x + float32(y), float32(x) + y]}
      - {when: {op: subtract}, gives: [x - float32(y), float32(x) - y]}
      - {when: {op: [multiply, divide, clip, avg_pool, kl_div]}, gives: 'exact * (1 + between(-1.2e-7, 1.2e-7))'}
      - {when: {op: [avg_pool, kl_div, attention]}, kind: value, error: {max: 2.0e-5}}
    why: >-
      So do the functions that scale by one, such as attention. A float64 1 plus 0.1 is 1.1000000015. In dynamic
      mode it is 1.1.
    device: any
    case:
      op: add
      inputs:
        x: {dtype: float64, values: [1]}
        y: {scalar: 0.1}

  - id: paddle-static-division-by-zero
    title: In a static graph, dividing by a Python 0 raises
    backend: paddle-static
    when:
      - {op: divide, y.layout: scalar, y.holds: zero}
      - {op: kl_div, args.reduction: batchmean, first_dimension: 0}
    fails: {kind: unexpected-error, message: ZeroDivisionError}
    why: It takes the reciprocal in Python. In dynamic mode the result is infinite or NaN.
    category: policy
    device: any
    case:
      op: divide
      inputs:
        x: {values: [1]}
        y: {scalar: 0}

  - id: paddle-static-atan2-broadcast
    title: In a static graph of unknown sizes, atan2 does not broadcast
    backend: paddle-static
    when: {op: atan2, mixed_shapes: true}
    fails:
      - shape
      - {kind: unexpected-error, message: must be positive for expand}
      - {output: grad, instead: returns garbage}
    why: It broadcasts in Python, by the sizes that it knows as the graph is built. Of [1] and [1, 2] it gives one element.
    device: any
    case:
      op: atan2
      inputs:
        x: {values: [1]}
        y: {values: [1, 2]}

  - id: paddle-static-integer-logaddexp
    title: In a static graph, logaddexp of integers raises
    backend: paddle-static
    when: {op: logaddexp, dtype: ints}
    fails: {kind: unexpected-error, message: does not match the type of data}
    why: The graph says that the exp of an integer is an integer, and the kernel gives a float.
    against_docs: "paddle.logaddexp: x and y may be int32 or int64"
    case:
      op: logaddexp
      inputs:
        x: {dtype: int32, values: [1]}
        y: {dtype: int32, values: [2]}

  - id: paddle-static-where-loses-negative-zero
    title: In a static graph, a where that broadcasts gives 0 for a chosen -0
    backend: paddle-static
    when: {op: where, mixed_shapes: true, any.holds: negative_zero}
    fails: {at: exact == 0, gives: 0}
    why: It broadcasts by adding zeros.
    category: policy
    device: any
    case:
      op: where
      inputs:
        condition: {dtype: bool, values: [true, false]}
        x: {values: [-0.0, 1]}
        y: {values: [2]}
