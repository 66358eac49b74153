# JAX's elementwise ops, activations and casts. Each was reproduced with jax 0.10.2 alone, under jit on a CPU.
backend: jax
checked: "0.10.2"
device: cpu
faults:
  - id: jax-half-activations
    title: The activations round every step to float16 or bfloat16
    device: any
    when:
      op: [elu, selu, gelu, sigmoid, silu, log_sigmoid, softplus, mish, hardsigmoid, hardswish]
      dtype: halves
    fails:
      - {when: {op: elu}, output: values, instead: rounds every step, gives: 'where(x > 0, x, stored(alpha) * expm1(x))'}
      - when: {op: selu}
        output: values
        instead: rounds every step
        gives: stored(1.0507009873554805) * where(x > 0, x, stored(1.6732632423543772) * expm1(x))
      - when: {op: gelu, args.approximate: none}
        output: values
        instead: rounds every step
        gives: 0.5 * x * like_x(wide(1 + erf(between(x * stored(0.7071067811865476), like_x(x * stored(0.7071067811865476))))))
      - when: {op: gelu, args.approximate: tanh}
        output: values
        instead: rounds every step
        gives: x * (0.5 * (1 + tanh(stored(0.7978845608028654) * (x + stored(0.044715) * (x * x * x)))))
      - {when: {op: sigmoid}, output: values, instead: rounds every step, gives: 1 / (1 + exp(-x))}
      - {when: {op: silu}, output: values, instead: rounds every step, gives: x * (1 / (1 + exp(-x)))}
      - {when: {op: softplus}, output: values, instead: rounds every step, gives: 'maximum(x, 0) + log1p(exp(-abs(x)))'}
      - {when: {op: log_sigmoid}, output: values, instead: rounds every step, gives: 'minimum(x, 0) - log1p(exp(-abs(x)))'}
      - {when: {op: mish}, output: values, instead: rounds every step, gives: 'x * tanh(maximum(x, 0) + log1p(exp(-abs(x))))'}
      - when: {op: hardsigmoid}
        output: values
        instead: rounds every step
        gives: minimum(maximum(x + 3, 0), 6) * between(1 / 6, stored(1 / 6))
      - when: {op: hardswish}
        output: values
        instead: rounds every step
        gives: x * (minimum(maximum(x + 3, 0), 6) * between(1 / 6, stored(1 / 6)))
    why: >-
      Each is a chain of primitives in the input's dtype, with its constants rounded to that too. So sigmoid of
      float16 -12 is 0 and not 6.1e-6, since exp(12) overflows.
    category: policy
    case:
      op: sigmoid
      inputs:
        x: {dtype: float16, values: [-12]}

  - id: jax-half-composed-functions
    title: Functions that are composed of others round every step to float16 or bfloat16
    device: any
    when: {op: [asin, acos, asinh, acosh, atanh, log2, log10, logaddexp, logit, xlogy, hypot, floor_divide], result.dtype: halves}
    fails:
      - {when: {op: [asin, acos, asinh, acosh, atanh]}, output: values, ulps: {max: 2.5}, kind: [value, precision]}
      - {when: {op: log2}, output: values, instead: rounds every step, gives: [log(x) / log(2), log(x) * (1 / log(2))]}
      - {when: {op: log10}, output: values, instead: rounds every step, gives: log(x) * stored(0.4342944819032518)}
      - when: {op: logaddexp}
        output: values
        instead: rounds every step
        gives: maximum(x, stored(y)) + log1p(exp(-abs(x - stored(y))))
      - {when: {op: logit}, output: values, instead: rounds every step, gives: log(x / (1 - x))}
      - {when: {op: xlogy}, output: values, instead: rounds every step, gives: stored(x) * log(stored(y))}
      - when: {op: hypot}
        output: values
        instead: rounds every step
        gives: most = maximum(abs(x), abs(stored(y))); most * sqrt(1 + (minimum(abs(x), abs(stored(y))) / most) ** 2)
      - when: {op: floor_divide}
        output: values
        instead: rounds every step
        gives: rest = fmod(x, y); whole = (x - rest) / y; whole = whole - (rest != 0 and (y < 0) != (rest < 0)); between(floor(whole), ceil(whole))
    why: log2 is a quotient of two rounded logarithms, so log2 of bfloat16 2^-126 is -126.5. The others are alike.
    category: policy
    case:
      op: log2
      inputs:
        x: {dtype: bfloat16, values: [1.1754943508222875e-38]}

  - id: jax-exp2-through-exp
    title: exp2 is exp of a rounded product, and is wrong even at whole numbers
    device: any
    when: {op: exp2}
    fails:
      - {when: {dtype: halves}, output: values, instead: rounds every step, gives: exp(x * stored(0.6931471805599453))}
      - when: {dtype: halves}
        output: grad
        instead: rounds every step
        gives: grad * stored(0.6931471805599453) * y
      - when: {dtype: {not: halves}}
        output: values
        gives: exp(x * stored(0.6931471805599453))
      - when: {dtype: {not: halves}}
        output: grad
        gives: grad * 0.6931471805599453 * y
    why: >-
      It multiplies by log(2) in the input's dtype. So exp2 of bfloat16 100 is a quarter off, float32 errs by 50
      ulps, and exp2 of float64 1024 is finite.
    against_docs: "jax.lax.exp2: elementwise base-2 exponential, 2^x"
    case:
      op: exp2
      inputs:
        x: {dtype: bfloat16, values: [100]}

  - id: jax-expm1-through-tanh
    title: expm1 errs by several ulps, and in float16 rounds its steps
    when: {op: [expm1, elu, selu], dtype: [float16, float32]}
    fails:
      - {when: {op: expm1, dtype: float32}, output: values, kind: value, ulps: {max: 6}}
      - when: {op: expm1, dtype: float16}
        output: values
        instead: rounds every step
        gives: where(abs(x) > 0.5, exp(x) - 1, tanh(x * 0.5) * (exp(x) + 1))
      - when: {op: elu, dtype: float16}
        output: values
        instead: rounds every step
        gives: stored(alpha) * where(abs(x) > 0.5, exp(x) - 1, tanh(x * 0.5) * (exp(x) + 1))
      - when: {op: selu, dtype: float16}
        output: values
        instead: rounds every step
        gives: >-
          less_one = where(abs(x) > 0.5, exp(x) - 1, tanh(x * 0.5) * (exp(x) + 1));
          stored(1.0507009873554805) * (stored(1.6732632423543772) * less_one)
    why: Near zero it is tanh(x / 2) * (exp(x) + 1), and elsewhere exp(x) - 1. elu and selu are built on it.
    category: policy
    case:
      op: expm1
      inputs:
        x: {dtype: float16, values: [0.2]}

  - id: jax-hyperbolic-loses-digits
    title: sinh and cosh lose digits in proportion to their argument
    when: {op: [sinh, cosh], dtype: [float32, float64, complex128], magnitude: {min: 4}}
    fails: {at: abs(x) > 4, gives: 'error = 2 * u * abs(x); exact * between(1 - error, 1 + error)'}
    why: >-
      To put off an overflow they take exp(x + log(1/2)), and that sum is rounded. sinh of float32 34.55 is 20 ulps
      off, and float64 errs by up to 500.
    case:
      op: sinh
      inputs:
        x: {dtype: float64, values: [710.25]}

  - id: jax-log1p-in-float64
    title: log1p in float64 errs by up to 130 ulps between -0.42 and -0.35
    when: [{op: [log1p, atanh], dtype: float64}, {op: [log1p, log, log2, log10], dtype: complex128}]
    fails:
      - {when: {op: log1p, dtype: float64}, output: values, at: x > -0.4143 and x < -0.35, kind: value, ulps: {max: 130}}
      - {when: {op: atanh}, output: values, at: abs(x) < 0.4143 and abs(x) > 0.35, kind: value, ulps: {max: 130}}
      - when: {dtype: complex128}
        at: x.real * x.real + x.imag * x.imag < 0.7
        gives: between(exact - 130 * u, exact + 130 * u)
    why: >-
      XLA uses a rational function wherever abs(x) < sqrt(2) - 1, and it is accurate only from 1/sqrt(2) - 1 on.
      atanh and the complex logarithms inherit that.
    case:
      op: log1p
      inputs:
        x: {dtype: float64, values: [-0.4124]}

  - id: jax-erfc-tail
    title: erfc loses digits in proportion to the square of its argument
    when: {op: erfc, dtype: [float32, float64], greatest: {min: 4}}
    fails: {output: values, at: x > 4, gives: 'error = 1.5 * u * x * x; exact * between(1 - error, 1 + error)'}
    why: It takes exp(-x * x) of a rounded square. That costs 50 ulps in float32, and 500 in float64.
    category: policy
    case:
      op: erfc
      inputs:
        x: {dtype: float64, values: [11.79, 18.52, 26.47]}

  - id: jax-few-ulps-beyond-the-budget
    title: In float64, erfinv, tanh, cos and tan are a few ulps beyond their budgets at some points
    depends_on: the C library, whose cos and tan XLA calls
    when: {op: [erfinv, tanh, cos, tan], dtype: float64}
    fails:
      - {when: {op: erfinv}, output: values, at: abs(x) > 0.6 and abs(x) < 0.65, kind: value, ulps: {max: 32}}
      - {when: {op: tanh}, output: values, at: abs(x) > 15 and abs(x) < 20, kind: value, ulps: {max: 8}}
      - {when: {op: [cos, tan]}, output: values, at: abs(x) > 1e250, kind: value, ulps: {max: 16}}
    why: >-
      erfinv takes log1p of -x * x where that is inaccurate. tanh(19.06) is 7 ulps short of 1. cos and tan lose
      three bits at the float64 that is nearest to an odd multiple of pi/2.
    category: policy
    case:
      op: erfinv
      inputs:
        x: {dtype: float64, values: [0.6362, 0.6404, 0.6431]}

  - id: jax-asin-flushes-early
    title: asin of the least binade of normal numbers is zero
    when: {op: asin, dtype: [bfloat16, float32, float64]}
    fails: {output: values, at: stored(x / 2) == 0, gives: 0}
    why: It doubles the angle of x / 2, which is subnormal, and is flushed.
    category: policy
    case:
      op: asin
      inputs:
        x: {values: [2.0e-38]}

  - id: jax-lgamma-of-one
    title: lgamma(1) is 4.8e-7 and not 0
    when: {op: lgamma, dtype: [halves, float32]}
    fails: {output: values, at: x == 1, gives: 'between(4.7e-7, 4.8e-7)'}
    why: It is Lanczos's approximation in float32, with no case for the zeros.
    category: policy
    case:
      op: lgamma
      inputs:
        x: {values: [1]}

  - id: jax-digamma-of-zero
    title: digamma of zero is NaN
    device: any
    when: {op: digamma}
    fails: {output: values, at: x == 0 or abs(x) == 1.1754943508222875e-38 or abs(x) == 2.2250738585072014e-308, gives: nan}
    why: >-
      It treats zero as it does the negative poles, though the sign of a zero tells the side. SciPy gives -inf
      for 0, and inf for -0. The least normal number gives NaN too.
    against_docs: "jax.scipy.special.digamma: an implementation of scipy.special.digamma"
    case:
      op: digamma
      inputs:
        x: {values: [0]}

  - id: jax-trigamma
    title: The gradient of digamma is wrong below -8, and zero for large arguments
    device: any
    when: {op: digamma, grad: true}
    fails:
      - {output: grad, at: x < -8, instead: returns garbage}
      - {output: grad, at: x < -4, gives: 'exact * between(1 - 1e-6, 1 + 1e-6)'}
      - {output: grad, at: 1 / (x * x) == 0, gives: 0}
    why: >-
      It is the Hurwitz zeta function, summed over nine terms and then by an expansion that holds only for
      positive arguments. At -29.64 it gives -0.033, and the gradient is 12.19. Above 9e18 in float32 a square
      underflows.
    case:
      op: digamma
      inputs:
        x: {dtype: float64, values: [-29.64]}
      grad: true

  - id: jax-hypot-gradient
    title: The gradient of hypot is too great for large operands, and NaN for small ones
    device: any
    when: {op: hypot, grad: true}
    fails:
      - output: grad
        at: stored(1 / stored(maximum(abs(x), abs(y)) ** 2)) == inf
        gives: [nan, inf, -inf]
      - output: grad
        at: stored(1 / stored(maximum(abs(x), abs(y)) ** 2)) == 0
        gives: >-
          size = sqrt(1 + (minimum(abs(x), abs(y)) / maximum(abs(x), abs(y))) ** 2);
          between(exact, exact * size * size * (1 + 8 * u))
    why: >-
      It differentiates max * sqrt(1 + (min / max)^2), and the quotient's rule takes max^-2. That overflows below
      5e-20 in float32, and 0.004 in float16. For large operands it is zero, and a term is lost.
    case:
      op: hypot
      inputs:
        x: {values: [3.0e+20]}
        y: {values: [4.0e+20]}
      grad: true

  - id: jax-pow-gradient-at-zero
    title: The gradient of 0 ** 0 for its base is NaN
    device: any
    when: {op: pow, grad: true}
    fails: {output: grad.x, at: (x == 0 or stored(1 / x) == inf or stored(1 / x) == -inf) and y == 0, gives: nan}
    why: It is y * x ** (y - 1), which is 0 * inf. x ** 0 is constant, and PyTorch gives 0.
    category: policy
    case:
      op: pow
      inputs:
        x: {values: [0]}
        y: {values: [0]}
      grad: true

  - id: jax-gelu-tanh-gradient-of-large
    title: The gradient of gelu's tanh form is NaN where the square of x overflows
    device: any
    when: {op: gelu, args.approximate: tanh, grad: true}
    fails: {output: grad, at: isinf(stored(3 * x * x)), gives: nan}
    why: The slope of the cubic is then infinite, and that of tanh is zero.
    category: policy
    case:
      op: gelu
      inputs:
        x: {dtype: float64, values: [1.0e+200]}
      args: {approximate: tanh}
      grad: true

  - id: jax-integer-pow-six-bits
    title: pow of integers reads only the low six bits of the exponent
    device: any
    when: {op: pow, result.dtype: ints, y.greatest: {min: 64}}
    fails: {at: y >= 64, instead: returns garbage}
    why: It squares six times, since any more would overflow. So 2 ** 64 is 1, where NumPy's wraps around to 0.
    against_docs: "jax.numpy.power: an implementation of numpy.power"
    case:
      op: pow
      inputs:
        x: {dtype: int32, values: [2]}
        y: {dtype: int32, values: [64]}

  - id: jax-subnormals-half-flushed
    title: A subnormal operand counts as zero in one step and as itself in the next
    when: {op: [leaky_relu, nextafter, remainder, floor_divide, pow, atan2], result.dtype: [bfloat16, float32, float64]}
    fails:
      - {when: {op: leaky_relu}, output: values, at: x == 0, gives: x}
      - {when: {op: nextafter}, output: values, at: x == 0 and y == 0, gives: y}
      - {when: {op: remainder}, output: values, at: 'fmod(x, y) * 1 == 0 or x == 0', gives: 'fmod(x, y)'}
      - {when: {op: floor_divide}, output: values, at: 'fmod(x, y) * 1 == 0', gives: exact + 1}
      - {when: {op: atan2}, output: values, at: x == 0 and y == 0, gives: nan}
      - {when: {op: atan2, result.dtype: float64}, output: values, at: x == 0 and x != 0, gives: [-exact, sign(x) * 1.5707963267948966]}
      - {when: {op: pow}, output: values, at: x == 0 and y < 0 and y > -1, gives: 'between(1, inf)'}
    why: >-
      Comparisons flush it, and selections and the C library do not. So remainder(1e-39, -36) is 1e-39, which is
      neither -36 nor 0. pow takes every subnormal base for about the same tiny number.
    category: policy
    case:
      op: remainder
      inputs:
        x: {values: [1.0e-39]}
        y: {values: [-36]}

  - id: jax-quotient-sign-of-zero
    title: A zero from floor_divide or remainder can have the wrong sign
    device: any
    when: {op: [floor_divide, remainder], result.dtype: floats}
    fails: {output: values, at: exact == 0, gives: 0}
    why: >-
      Neither restores the sign, as NumPy does. -0.5 // -1 is -0, and a remainder of zero has the sign of the
      dividend.
    against_docs: "jax.numpy.remainder: the result has the same sign as the elements of x2"
    case:
      op: remainder
      inputs:
        x: {values: [-2]}
        y: {values: [1]}

  - id: jax-adding-zero-is-dropped
    title: Under jit, -0 plus a constant 0 is -0
    device: any
    when: {op: [add, subtract], any.layout: scalar, any.holds: negative_zero}
    fails: {output: values, at: x == 0 and y == 0, gives: 0}
    why: XLA simplifies x + 0 to x. IEEE 754 gives +0, and so does an array of zeros.
    category: policy
    case:
      op: add
      inputs:
        x: {values: [-0.0]}
        y: {scalar: 0}

  - id: jax-divide-by-reciprocal
    title: Division by a broadcast operand multiplies by its reciprocal
    when: {op: divide, mixed_shapes: true, result.dtype: floats}
    fails: {output: values, gives: stored(x) * stored(1 / stored(y))}
    why: >-
      XLA takes the reciprocal before it broadcasts, which rounds twice. So 49 / 49 in float64 is
      0.9999999999999999, and with operands of one shape it is 1.
    case:
      op: divide
      inputs:
        x: {dtype: float64, values: [49, 49]}
        y: {dtype: float64, values: 49}

  - id: jax-half-broadcast-gradient
    title: The gradient of a broadcast operand is summed in float16 or bfloat16
    device: any
    when:
      - {op: broadcast_to, dtype: halves, grad: true}
      - {op: [add, subtract, maximum, minimum, fmod, remainder, where], result.dtype: halves, grad: true, mixed_shapes: true}
    fails: {output: grad, kind: precision}
    why: jnp.sum widens to float32, but the sum that differentiation puts in place of a broadcast does not.
    category: policy
    case:
      op: broadcast_to
      inputs:
        x: {dtype: bfloat16, values: [0]}
      args: {shape: [4]}
      grad: {dtype: bfloat16, values: [256, 1, 1, -256]}

  - id: jax-casts-round-twice
    title: A cast to float16 or bfloat16 rounds twice, through float32
    when:
      - {op: astype, dtype: float64, args.dtype: halves}
      - {op: astype, dtype: [int32, int64, uint32, uint64], args.dtype: bfloat16}
    fails: {output: values, instead: computes in float32}
    why: A value just past a tie becomes the tie, and then goes to even. So 1 + 2^-8 + 2^-52 becomes 1 in bfloat16.
    case:
      op: astype
      inputs:
        x: {dtype: float64, values: [1.0039062500000002]}
      args: {dtype: bfloat16}

  - id: jax-complex-ignores-sign-of-zero
    title: Complex functions take a part of -0 for +0, even on a branch cut
    when: {op: [sqrt, asin, acos, atan, asinh, acosh, atanh, exp, expm1, log1p, sin, cos, tan, sinh, cosh, tanh], dtype: [complex64, complex128]}
    fails:
      - {at: x.real == 0 or x.imag == 0, gives: 'where(exact == 0, 0, exact)'}
      - {when: {op: [sqrt, asin, acos, atan, asinh, acosh, atanh, log1p]}, at: x.real == 0 or x.imag == 0, gives: -exact}
    why: >-
      They compare a part with zero, where they should read its sign bit. So sqrt(-4-0j) is 2j and not -2j, and
      exp(0-0j) is 1+0j.
    against_docs: "jax.numpy.sqrt: an implementation of numpy.sqrt; the array API standard gives each branch cut"
    case:
      op: sqrt
      inputs:
        x: {dtype: complex64, values: ["-4-0j"]}

  - id: jax-complex-special-values
    title: Complex functions lack C's special values for an infinite or NaN part
    when: {op: [abs, acos, acosh, asin, asinh, atan, atanh, sqrt, exp, expm1, log, log2, log10, log1p, sin, cos, tan, sinh, cosh, tanh], dtype: [complex64, complex128], holds: nonfinite}
    fails:
      - {at: not isfinite(x.real) or not isfinite(x.imag), gives: nan}
      - when: {op: [asin, acos, asinh, acosh]}
        at: isnan(x.real) or isnan(x.imag)
        gives: [log(abs(x.real)) + log(2), -log(abs(x.real)) - log(2), log(abs(x.imag)) + log(2)]
      - when: {op: [atan, atanh]}
        at: isnan(x.real) or isnan(x.imag)
        gives: where(isnan(exact), between(-1.5707964, 1.5707964), nan)
    why: >-
      abs(inf+nanj) is NaN and not inf, and exp(-inf+nanj) is NaN and not 0. The inverse functions err the other
      way too, and give a number for a part that depends on the NaN.
    against_docs: "the array API standard's special cases, which jax.numpy follows"
    case:
      op: abs
      inputs:
        x: {dtype: complex64, values: ["inf+nanj"]}

  - id: jax-complex-overflows-early
    title: Complex expm1, pow and the circular and hyperbolic functions overflow before their result does
    when: {op: [expm1, sin, cos, sinh, cosh, atan, atanh, pow], result.dtype: [complex64, complex128]}
    fails:
      - {when: {op: atan}, at: abs(x.imag) == 1 and x.real * x.real == 0, gives: [sign(exact) * inf]}
      - {when: {op: atanh}, at: abs(x.real) == 1 and x.imag * x.imag == 0, gives: [sign(exact) * inf]}
      - {when: {op: [expm1, sinh, cosh]}, at: isinf(stored(exp(abs(x.real)))), gives: [sign(exact) * inf, nan]}
      - {when: {op: [sin, cos]}, at: isinf(stored(exp(abs(x.imag)))), gives: sign(exact) * inf}
      - when: {op: pow}
        at: >-
          size = maximum(abs(x.real), abs(x.imag)); most = log(largest);
          size == 0 or size > largest / 2 or abs(y.real * log(size)) > most - 0.35 * abs(y.real) or abs(y.imag) * 3.15 > most
        gives: [nan, 0, sign(exact) * inf]
    why: >-
      Each multiplies a real exponential, which is infinite, by a factor that would have brought it back. So the
      real part of sin(0.0004-95j) in complex64 is inf and not 3.6e37, and 0 ** (1+1j) is NaN.
      atanh(1+1e-30j) divides by a square that has underflowed.
    case:
      op: sin
      inputs:
        x: {dtype: complex64, values: ["0.0004-95j"]}

  - id: jax-complex-sinh-cancels
    title: Complex sinh and cosh cancel near their zeros, and tan and tanh near their poles
    when: {op: [sinh, cosh, expm1, tan, tanh], dtype: [complex64, complex128]}
    fails:
      - {when: {op: [sinh, cosh]}, at: abs(x.real) < 1, gives: 'between(exact - 4 * u, exact + 4 * u)'}
      - {when: {op: expm1}, at: abs(x.real) < 0.01 and abs(x.imag) > 6, gives: 'between(exact - u, exact + u)'}
      - when: {op: [tan, tanh]}
        at: abs(exact.real) + abs(exact.imag) > 10
        gives: error = 4 * u * (exact.real * exact.real + exact.imag * exact.imag); between(exact - error, exact + error)
    why: >-
      They are made of exp(x) and exp(-x), so sinh(1e-10+1e-10j) in complex64 is 1e-10j. expm1 cancels a little
      near the multiples of 2 pi j.
    case:
      op: sinh
      inputs:
        x: {dtype: complex64, values: ["1e-10+1e-10j"]}

  - id: jax-complex-log-of-subnormal
    title: The complex logarithm of a number with a subnormal part has a wrong angle
    when: {op: [log, log2, log10, pow], dtype: [complex64, complex128], holds: subnormal}
    fails:
      - when: {op: {not: pow}}
        at: x.real == 0 and x.imag == 0
        gives: [nan, 'sign(x) * between(0.682, 0.683)', 'sign(x) * between(1.570, 1.571)', 'sign(x) * between(2.266, 2.267)']
      - {when: {op: {not: pow}, dtype: complex128}, at: x.real < 0 and x.imag == 0 and x.imag > 0, gives: -exact}
      - {when: {op: pow, dtype: complex128}, at: x.real < 0 and x.imag == 0 and x.imag > 0, instead: returns garbage}
    why: >-
      It has the faults of atan2. With two such parts the angle is NaN in complex64, and a right angle in
      complex128. Just above the negative axis it is -pi in complex128, and pow goes by that.
    category: policy
    case:
      op: log
      inputs:
        x: {dtype: complex64, values: ["1e-40+1e-40j"]}
