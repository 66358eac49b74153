# PyTorch's elementwise ops and activations. Each was reproduced with torch 2.13.0 alone, on a CPU.
# Many show only in the body of a vector, or only in its tail, so their minimal cases have that length.
backend: torch
checked: "2.13.0"
device: cpu
faults:
  - id: torch-gelu-overflows
    title: gelu is NaN at infinity, and infinite in the top binade
    depends_on: oneDNN, which takes contiguous tensors of more than one element
    when: {op: gelu, args.approximate: none, dtype: [float16, bfloat16, float32], size: {min: 2}}
    fails:
      - {output: values, at: x == inf, gives: nan}
      - {output: values, at: x > 1.7e38 and x < inf, gives: inf}
    why: gelu([inf, 1]) starts with NaN, and gelu([2e38, 1]) with inf. Alone, each element is right.
    against_docs: "torch.nn.functional.gelu: x * Phi(x)"
    case:
      op: gelu
      inputs:
        x: {values: [inf, 2e38, 1]}

  - id: torch-gelu-flushes-bfloat16
    title: gelu in bfloat16 flushes subnormal results to zero
    depends_on: oneDNN with AVX-512's bfloat16 instructions
    when: {op: gelu, args.approximate: none, dtype: bfloat16, size: {min: 2}}
    fails: {output: values, at: abs(x) < 2.4e-38, gives: "0"}
    why: gelu([1e-38, 1]) starts with 0. Alone, or in float32, that element gives 5e-39.
    category: policy
    case:
      op: gelu
      inputs:
        x: {dtype: bfloat16, values: [1e-38, 1]}

  - id: torch-gelu-tanh-gradient-of-large
    title: The gradient of gelu's tanh form is NaN where the square of x overflows
    backend: [torch, torch-compile]
    when: {op: gelu, args.approximate: tanh, grad: true, magnitude: {min: 1e19}}
    fails: {output: grad, at: isinf(x * x), gives: nan}
    why: It multiplies 1 - tanh^2, which is 0, by the infinite slope of the cubic. At 1e30 the gradient is 1.
    case:
      op: gelu
      inputs:
        x: {values: [1e30]}
      args: {approximate: tanh}
      grad: true

  - id: torch-hardswish-overflows
    title: hardswish is infinite above a sixth of the largest value
    backend: [torch, torch-compile]
    when: {op: hardswish, magnitude: {min: 5e37}}
    fails: {output: values, at: x * 6 == inf, gives: inf}
    why: It multiplies x by 6 before it divides by 6, so hardswish(1e38) is inf.
    against_docs: "torch.nn.Hardswish: x if x >= +3"
    case:
      op: hardswish
      inputs:
        x: {values: [1e38]}

  - id: torch-hardsigmoid-gradient-in-float32
    title: The gradient of hardsigmoid in float64 has the digits of float32
    when: {op: hardsigmoid, dtype: float64, grad: true}
    fails: {output: grad, at: abs(x) <= 3, gives: grad * float32(1 / 6)}
    why: The slope is the float32 constant 0.1666666716.
    case:
      op: hardsigmoid
      inputs:
        x: {dtype: float64, values: [0]}
      grad: true

  - id: torch-hyperbolic-overflows-early
    title: sinh and cosh overflow where exp does
    backend: [torch, torch-compile]
    when: {op: [sinh, cosh], magnitude: {min: 88}}
    fails: {at: isinf(stored(exp(abs(x)))), gives: sign(exact) * inf}
    why: >-
      cosh(89) is 2.2e38. A few such elements give that, and a whole vector of them gives inf. Each is the
      other's derivative, so the gradients overflow too.
    case:
      op: cosh
      inputs:
        x: {shape: [64], fill: 89}

  - id: torch-lgamma-overflows-early
    title: lgamma overflows where its result is within 2% of the largest value
    backend: [torch, torch-compile]
    when: {op: lgamma, magnitude: {min: 4e36}}
    fails: {output: values, at: x > 0 and isinf(x * log(x)), gives: inf}
    why: lgamma(4.06e36) is 3.38e38, and it gives inf.
    case:
      op: lgamma
      inputs:
        x: {shape: [50], fill: 4.06e36}

  - id: torch-digamma-near-poles
    title: digamma in float64 loses digits just above a negative whole number
    backend: [torch, torch-compile]
    when:
      - {op: digamma, dtype: float64, holds: negative}
      - {op: lgamma, dtype: float64, holds: negative, grad: true}
    fails:
      - when: {op: digamma}
        output: values
        at: x < 0 and x - floor(x) < 0.5
        gives: gap = x - rint(x); error = 4 * u / gap / gap; between(exact - error, exact + error)
      - when: {op: lgamma}
        output: grad
        at: x < 0 and x - floor(x) < 0.5
        gives: gap = x - rint(x); error = 4 * u * abs(grad) / gap / gap; between(exact - error, exact + error)
    why: >-
      It takes tan(pi * r) of the fraction r, which is nearly -1 there, so the rounding of the product is
      all that is left. digamma(-1 + 2^-52) is -4.5e15, and it gives -3.1e15. The gradient of lgamma has the
      same error.
    case:
      op: digamma
      inputs:
        x: {dtype: float64, values: [-0.9999999999999998]}

  - id: torch-trigamma-of-negative
    title: The gradient of digamma loses digits at negative numbers
    backend: [torch, torch-compile]
    when: {op: digamma, grad: true, holds: negative}
    fails:
      output: grad
      at: x < 0
      gives: >-
        gap = abs(x - rint(x)); moved = 2 * abs(x) * where(u < 1e-10, u, 6e-8);
        most = sin(3.141592653589793 * minimum(gap + moved, 0.5));
        least = sin(3.141592653589793 * maximum(gap - moved, 0));
        own = sin(3.141592653589793 * gap);
        series = between(-1.7e-9, 1.7e-9);
        exact + grad * (9.869604401089358 * (1 / between(least, most) ** 2 - 1 / own ** 2) + series)
    why: >-
      It takes sin(pi * x) of a rounded product, without reducing x first. At -1000.25 in float32 the
      gradient is 19.738, and it gives 19.733.
    case:
      op: digamma
      inputs:
        x: {values: [-1000.25]}
      grad: true

  - id: torch-trigamma-short-series
    title: The gradient of digamma in float64 has only nine digits
    backend: [torch, torch-compile]
    when: {op: digamma, dtype: float64, grad: true}
    fails:
      output: grad
      at: abs(x) < 50
      gives: error = 1.7e-9 * abs(grad); between(exact - error, exact + error)
    why: Its series is as short as in float32. At 1 the gradient is pi^2 / 6, and it is off by 8e-10.
    case:
      op: digamma
      inputs:
        x: {dtype: float64, values: [1]}
      grad: true

  - id: torch-half-erf-near-zero
    title: erf in a half dtype has only absolute accuracy near zero
    when: {op: erf, dtype: halves}
    fails: {output: values, at: abs(x) < 0.3, gives: "between(erf(x) - 6e-7, erf(x) + 6e-7)"}
    why: >-
      It computes 1 - p(x) * exp(-x^2) in float32, which cancels. erf(1e-10) in bfloat16 is 0, where float32
      gives 1.13e-10.
    case:
      op: erf
      inputs:
        x: {dtype: bfloat16, values: [1e-10]}

  - id: torch-half-functions-round-each-step
    title: logit, xlogy and rsqrt round an intermediate value to the half dtype
    when: {op: [logit, xlogy, rsqrt], result.dtype: halves}
    fails:
      - {when: {op: logit}, output: values, instead: rounds every step, gives: log(x / (1 - x))}
      - {when: {op: xlogy}, output: values, instead: rounds every step, gives: x * log(y)}
      - {when: {op: rsqrt}, output: values, instead: rounds every step, gives: 1 / sqrt(x)}
    why: >-
      The other functions work in float32 and round once. logit(0.498) in bfloat16 is -0.0078, and it gives
      -0.0039. rsqrt does this only outside whole vectors.
    category: policy
    case:
      op: logit
      inputs:
        x: {dtype: bfloat16, values: [0.498]}

  - id: torch-half-floor-divide
    title: floor_divide in a half dtype can miss the floor of a quotient that the dtype holds
    when: {op: floor_divide, result.dtype: halves}
    fails:
      output: values
      instead: rounds every step
      gives: >-
        rest = fmod(x, y); whole = (x - rest) / y - (rest != 0 and (y < 0) != (rest < 0));
        floor(whole) + (whole - floor(whole) > 0.5)
    why: Each step is rounded to the dtype, so [10, 10] // [-0.1, -0.1] in bfloat16 is -101 and not -100.
    case:
      op: floor_divide
      inputs:
        x: {dtype: bfloat16, values: [10, 10]}
        y: {dtype: bfloat16, values: [-0.1, -0.1]}

  - id: torch-remainder-of-huge-quotient
    title: fmod and remainder are NaN where the quotient overflows
    backend: [torch, torch-compile]
    when: {op: [fmod, remainder], result.dtype: [bfloat16, float32, float64]}
    fails: {output: values, at: isinf(stored(x / y)), gives: nan}
    why: fmod(1e30, 1e-10) is 3.9e-12. A few such elements give that, and a whole vector of them gives NaN.
    against_docs: "torch.fmod: applies C++'s std::fmod entrywise"
    case:
      op: fmod
      inputs:
        x: {shape: [64], fill: 1e30}
        y: {shape: [64], fill: 1e-10}

  - id: torch-remainder-sign-of-zero
    title: A remainder of zero has the sign of the dividend
    backend: [torch, torch-compile]
    when: {op: remainder, result.dtype: floats}
    fails: {output: values, at: "fmod(stored(x), stored(y)) == 0 and signbit(x) != signbit(y)", gives: "0"}
    why: remainder(-4, 2) is -0. Python, NumPy and the array API standard give 0.
    against_docs: "torch.remainder: the result has the same sign as the divisor"
    case:
      op: remainder
      inputs:
        x: {values: [-4]}
        y: {values: [2]}

  - id: torch-pow-as-root
    title: pow with the number 0.5 or -0.5 has the special values of a square root
    backend: [torch, torch-compile]
    when: {op: pow, y.ndim: 0, y.magnitude: 0.5}
    fails:
      - {output: values, at: x == -inf or x == 0, gives: "where(y > 0, sqrt(x), 1 / sqrt(x))"}
      - {output: values, when: {dtype: bfloat16, y.least: -0.5}, instead: rounds every step, gives: 1 / sqrt(x)}
    why: >-
      It calls sqrt or rsqrt, so (-inf) ** 0.5 is NaN and not inf, and (-0.0) ** -0.5 is -inf and not inf.
      A tensor of exponents gives the right answers. In bfloat16 it also has rsqrt's second rounding.
    case:
      op: pow
      inputs:
        x: {values: [-inf]}
        y: {scalar: 0.5}

  - id: torch-log1p-sign-of-least
    title: log1p of the negative number nearest to zero is +0
    when: {op: log1p, dtype: [float32, float64], holds: {all: [subnormal, negative]}}
    fails: {output: values, at: "x < 0 and stored(x / 2) == 0", gives: "0"}
    why: log1p(-1e-45) is -1e-45. It gives a zero, and of the other sign.
    category: policy
    case:
      op: log1p
      inputs:
        x: {values: [-1e-45]}

  - id: torch-float8-abs-of-zero
    title: abs in float8 keeps the sign of -0
    when: {op: abs, dtype: [float8_e4m3fn, float8_e5m2], holds: negative_zero}
    fails: {at: x == 0, gives: x}
    why: A few such elements give 0, and a whole vector of them gives -0.
    case:
      op: abs
      inputs:
        x: {dtype: float8_e5m2, shape: [256], fill: -0.0}

  - id: torch-float8-multiply-by-one-number
    title: multiply in float8 raises if the second operand is a single number
    when: {op: multiply, result.dtype: [float8_e4m3fn, float8_e5m2]}
    fails: {kind: unexpected-error, message: mul_cpu_reduced_float. not implemented}
    why: A y of one element takes a path that only float16 and bfloat16 have. With two elements it works.
    case:
      op: multiply
      inputs:
        x: {dtype: float8_e5m2, values: [1, 2]}
        y: {dtype: float8_e5m2, values: [3]}

  - id: torch-clamp-gradient-of-broadcast-limits
    title: The gradient of clamp raises if a limit has dimensions that x and the other limit lack
    device: any
    when: {op: clip, grad: true, inputs: 3, mixed_shapes: true}
    fails: {kind: unexpected-error, message: "output with shape .* doesn't match the broadcast shape"}
    why: With the shapes [1], [2] and [2, 2] the forward pass works, and the backward pass raises.
    case:
      op: clip
      inputs:
        x: {values: [1]}
        min: {values: [0, 2]}
        max: {values: [[3, 3], [4, 4]]}
      grad: true

  - id: torch-copysign-gradient-at-infinity
    title: The gradient of copysign is NaN where x is infinite
    backend: [torch, torch-compile]
    device: any
    when: {op: copysign, grad: true, holds: infinite}
    fails: {output: grad.x, at: isinf(x), gives: nan}
    why: The slope there is 1 or -1, as that of abs is.
    category: policy
    case:
      op: copysign
      inputs:
        x: {values: [inf]}
        y: {values: [1]}
      grad: true

  - id: torch-complex-add-multiplies
    title: Complex add and subtract spread an infinity or a NaN to the other part
    backend: [torch, torch-compile]
    when: {op: [add, subtract], result.dtype: [complex64, complex128]}
    fails:
      - {at: not isfinite(y.real) or not isfinite(y.imag), gives: nan}
      - {at: y.real == 0 or y.imag == 0, gives: "where(x == 0 and y == 0, 0, exact)"}
    why: >-
      They compute x + alpha * y with a complex alpha of 1, so (1+0j) + inf is inf+nanj. The product also
      loses the sign of a zero.
    case:
      op: add
      inputs:
        x: {values: [1+0j]}
        y: {values: [.inf]}

  - id: torch-complex-negative-of-zero
    title: Complex negation leaves a part of +0 as it is
    backend: [torch, torch-compile]
    when: {op: negative, dtype: [complex64, complex128], holds: zero}
    fails: {at: x.real == 0 or x.imag == 0, gives: 0 - x}
    why: A few elements of 0j give -0-0j, and a whole vector of them gives 0j. That crosses a branch cut.
    case:
      op: negative
      inputs:
        x: {dtype: complex64, shape: [64], fill: 0}

  - id: torch-complex-acos-by-subtraction
    title: acos in complex128 loses its real part near 1
    backend: [torch, torch-compile]
    when: {op: acos, dtype: complex128}
    fails:
      - {at: abs(x.real - 1) < 0.01 and abs(x.imag) < 0.01, gives: "between(exact - 4 * u, exact + 4 * u)"}
      - {at: exact.imag == 0, gives: "where(exact == 0, 0, exact)"}
    why: >-
      It computes pi/2 - asin(x), so acos(1+1e-200j) is -1e-100j and not 1e-100-1e-100j. The subtraction also
      turns an imaginary part of -0 into +0.
    case:
      op: acos
      inputs:
        x: {dtype: complex128, values: [1+1e-200j]}

  - id: torch-complex-expm1-special-values
    title: Complex expm1 lacks the special values of exp
    backend: [torch, torch-compile]
    when: {op: expm1, dtype: [complex64, complex128]}
    fails:
      - at: not isfinite(exp(x.real)) or not isfinite(x.imag)
        gives: [nan, "where(isinf(exp(x.real)), sign(exact) * inf, exact)"]
      - {at: x.real == -inf, gives: "between(exact * (1 - 4 * u), exact * (1 + 4 * u))"}
    why: >-
      It multiplies exp of the real part by a sine and a cosine, with no case for an overflow. So expm1(800+0j)
      is inf+nanj, and the real part of expm1(-inf+2j) in complex64 is not quite -1.
    case:
      op: expm1
      inputs:
        x: {values: [800+0j]}

  - id: torch-complex-log1p-is-nan
    title: Complex log1p is NaN near zero if the imaginary part is subnormal, and for an infinity beside a NaN
    backend: [torch, torch-compile]
    when: {op: log1p, dtype: [complex64, complex128]}
    fails:
      - {at: abs(x.real) <= u and isinf(2 / x.imag), gives: nan}
      - {at: not isfinite(x.real) or not isfinite(x.imag), gives: nan}
    why: It multiplies log(1 + x) by x / ((1 + x) - 1), and that division overflows for 1e-39+1e-39j.
    case:
      op: log1p
      inputs:
        x: {values: [1e-39+1e-39j]}
