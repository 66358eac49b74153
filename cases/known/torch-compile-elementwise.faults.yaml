# Inductor's own code for elementwise ops. Each was reproduced with torch 2.13.0 alone, on a CPU.
backend: torch-compile
checked: "2.13.0"
device: cpu
faults:
  - id: torch-compile-expm1-subtracts-one
    title: expm1, elu and selu compute exp(x) - 1
    when: {op: [expm1, elu, selu]}
    fails:
      - {when: {op: expm1}, output: values, gives: exp(x) - 1}
      - {when: {op: elu}, output: values, at: x < 0, gives: alpha * (exp(x) - 1)}
      - {when: {op: selu}, output: values, at: x < 0, gives: 1.7580993408473766 * (exp(x) - 1)}
    why: The vector code is written that way, so expm1(1e-10) is 0.
    against_docs: "torch.special.expm1: it provides greater precision than exp(x) - 1 for small values of x"
    case:
      op: expm1
      inputs:
        x: {shape: [50], fill: 1.0e-4}

  - id: torch-compile-inverse-hyperbolics-by-logarithms
    title: atanh loses small values, and acosh overflows or loses digits near 1
    when: {op: [atanh, acosh]}
    fails:
      - {when: {op: atanh}, output: values, gives: log((1 + x) / (1 - x)) / 2}
      - {when: {op: acosh}, output: values, gives: log(x + sqrt(x * x - 1))}
    why: The vector code takes the textbook logarithms, so atanh(1e-10) is 0, and acosh(1e30) is infinite.
    category: policy
    case:
      op: atanh
      inputs:
        x: {shape: [50], fill: 1.0e-4}

  - id: torch-compile-floor-of-a-rounded-quotient
    title: floor_divide and remainder of floats round the quotient before they take its floor
    when: {op: [floor_divide, remainder], result.dtype: floats}
    fails:
      - {when: {op: floor_divide}, gives: floor(x / y)}
      - {when: {op: remainder}, output: values, gives: x - y * floor(x / y)}
      - when: {op: remainder, result.dtype: [halves, float32]}
        output: values
        gives: exact + x * between(-3e-7, 3e-7)
      - when: {op: remainder, result.dtype: float64}
        output: values
        gives: exact + x * between(-6e-16, 6e-16)
      - {when: {op: remainder, layout: scalar}, output: values, at: isinf(stored(x / y)), gives: [inf, -inf]}
      - {when: {op: remainder}, output: grad.y, gives: -grad * floor(x / y)}
    why: >-
      So 1.0 // 0.1 is 10, and 1e10 % 3 is 0. Eager mode and Python give 9 and 1. A remainder is x less a rounded
      product, and so errs by up to five roundings of x.
    against_docs: "torch.remainder: it computes Python's modulus operation"
    case:
      op: floor_divide
      inputs:
        x: {values: [1, 5]}
        y: {values: [0.1, 2]}

  - id: torch-compile-nextafter-of-halves
    title: nextafter of halves does not move
    when: {op: nextafter, result.dtype: halves}
    fails: {gives: x}
    why: It takes the next float32, which rounds back to where it began.
    against_docs: "torch.nextafter: the next floating-point value after input towards other"
    case:
      op: nextafter
      inputs:
        x: {dtype: float16, values: [0.75, 2]}
        y: {dtype: float16, values: [-1.5, 3]}

  - id: torch-compile-erf-absolute-error
    title: erf has an absolute error, and so loses small values
    when: {op: erf, dtype: [halves, float32]}
    fails: {output: values, at: abs(x) < 0.5, gives: 'erf(x) + between(-6e-7, 6e-7)'}
    why: The vector code takes 1 less a polynomial times exp(-x^2), so erf(1e-10) is 0.
    category: policy
    case:
      op: erf
      inputs:
        x: {shape: [50], fill: 1.0e-10}

  - id: torch-compile-least-subnormal-is-lost
    title: log1p, and tan in float64, give 0 for the least subnormal
    when:
      - {op: log1p, dtype: [float32, float64], holds: subnormal}
      - {op: tan, dtype: float64, holds: subnormal}
    fails:
      - {when: {dtype: float32}, output: values, at: abs(x) < 2e-45, gives: 0}
      - {when: {dtype: float64}, output: values, at: abs(x) <= 5e-324, gives: 0}
    why: Only the vector code does so, and the next subnormal is right.
    category: policy
    case:
      op: log1p
      inputs:
        x: {shape: [50], fill: -1.0e-45}

  - id: torch-compile-cos-nearest-a-zero
    title: cos and tan of the float64 that lies nearest to a multiple of pi/2 are off by up to 14 ulps
    when: {op: [cos, tan], dtype: float64, magnitude: {min: 5.3e+255}}
    fails: {at: abs(x) > 5.3193726483e+255 and abs(x) < 5.3193726484e+255, kind: value, ulps: {max: 15}}
    depends_on: glibc
    why: A loop that is not vectorised calls the C library, which reduces that argument with too few bits of pi.
    category: policy
    case:
      op: cos
      inputs:
        x: {dtype: float64, values: [5.319372648326541e+255]}

  - id: torch-compile-product-with-the-integer-zero
    title: A float times the Python integer 0 is 0, even where it is NaN, infinite or negative
    when:
      - {op: multiply, result.dtype: floats, y.layout: scalar, y.dtype: int64, y.magnitude: 0}
      - {op: multiply, result.dtype: floats, layout: scalar, dtype: int64, magnitude: 0}
    fails: {output: values, gives: 0}
    why: It is folded to a constant. Eager mode gives NaN for NaN and infinity, and so does Inductor with 0.0.
    case:
      op: multiply
      inputs:
        x: {values: [.inf, 1]}
        y: {scalar: 0}

  - id: torch-compile-where-of-rare-dtypes
    title: where of float8, uint16, uint32 or uint64 does not compile
    when: {op: where, dtype: [uint16, uint32, uint64, float8_e4m3fn, float8_e5m2]}
    fails: {kind: unexpected-error, message: attempted to promote Bool and}
    why: Inductor promotes the condition with the values. Eager mode works.
    case:
      op: where
      inputs:
        x: {dtype: uint16, values: [1]}
        y: {dtype: uint16, values: [2]}
        condition: {dtype: bool, values: [true]}

  - id: torch-compile-quantize-adds-before-rounding
    title: quantize with one scale adds the zero point before it rounds
    when: {op: quantize, args: {axis: null, block_size: 0, dtype: ints}, zero_point.magnitude: {min: 1}}
    fails:
      at: t = x / scale; abs(t - floor(t) - 0.5) < 0.001 and fmod(y, 2) == 0
      gives: [exact - 1, exact + 1]
    why: With an odd zero point each tie goes the other way. 0.5 with a zero point of 3 gives 4, and 3 in eager mode.
    case:
      op: quantize
      inputs:
        x: {values: [0.5]}
        scale: {values: 1}
        zero_point: {dtype: int32, values: 3}

  - id: torch-compile-quantize-truncates
    title: quantize with one scale truncates into uint16
    when: {op: quantize, args: {axis: null, block_size: 0, dtype: uint16}}
    fails: {at: t = x / scale; t - floor(t) > 0.499, gives: exact - 1}
    why: 0.6 gives 0, and 1 in eager mode or into int8.
    case:
      op: quantize
      inputs:
        x: {values: [0.6]}
        scale: {values: 1}
      args: {dtype: uint16}

  - id: torch-compile-quantize-of-float16
    title: quantize of float16 with one scale does not compile
    when: {op: quantize, dtype: float16, args: {axis: null, block_size: 0}}
    fails: {kind: unexpected-error, message: Expecting input to have dtype torch.float32}
    why: Its lowering widens only bfloat16. Eager mode works.
    case:
      op: quantize
      inputs:
        x: {dtype: float16, values: [1]}
        scale: {values: 1}
