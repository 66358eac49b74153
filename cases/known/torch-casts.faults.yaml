# PyTorch's casts, and its quantized_decomposed ops. Each was reproduced with torch 2.13.0 alone.
backend: torch
checked: "2.13.0"
faults:
  - id: torch-casts-round-twice
    title: A cast to a float of 8 or 16 bits rounds twice, through float32
    backend: [torch, torch-compile]
    when:
      - {op: astype, dtype: float64, args.dtype: [halves, float8_e4m3fn, float8_e5m2]}
      - {op: astype, dtype: [int32, int64, uint32, uint64], args.dtype: bfloat16}
    fails: {output: values, instead: computes in float32}
    why: >-
      A value just past a tie becomes the tie, and then goes to even. So 1 + 2^-11 + 2^-52 becomes 1 in float16,
      where NumPy gives 1.001. Just under 65520 a float64 becomes inf.
    case:
      op: astype
      inputs:
        x: {dtype: float64, values: [1.0004882812500002]}
      args: {dtype: float16}

  - id: torch-quantize-overflows-int32
    title: quantize to int32 gives the least value for all that is too large
    backend: [torch, torch-compile]
    when: {op: quantize, args.dtype: int32}
    fails: {at: exact > 2147483000, gives: -2147483648}
    why: It clamps in float32, where the limit 2^31 - 1 rounds to 2^31, and the cast of that overflows.
    device: cpu
    case:
      op: quantize
      inputs:
        x: {values: [3.0e+9]}
        scale: {values: 1}
      args: {dtype: int32}

  - id: torch-quantize-groups-adds-before-rounding
    title: quantize by groups adds the zero point before it rounds
    backend: [torch, torch-compile]
    when: {op: quantize, args.block_size: {min: 2}, args.dtype: ints, zero_point.magnitude: {min: 1}}
    fails: {at: 'fmod(y, 2) == 0', gives: [exact - 1, exact + 1]}
    why: >-
      With an odd zero point, each tie goes the other way than in quantize_per_tensor and quantize_per_channel.
      0.5 with a zero point of 1 gives 2, and they give 1.
    case:
      op: quantize
      inputs:
        x: {values: [[0.5, 1]]}
        scale: {values: [[1]]}
        zero_point: {dtype: int32, values: [[1]]}
      args: {block_size: 2}

  - id: torch-quantize-float8-to-whole-numbers
    title: quantize to float8 rounds to a whole number first
    backend: [torch, torch-compile]
    when: {op: quantize, args.dtype: [float8_e4m3fn, float8_e5m2]}
    fails:
      - {at: y == rint(y), kind: [value, precision], error: {max: 0.501}}
      - {at: y == rint(y) and abs(y) >= 8, kind: [value, precision], ulps: {max: 0.75}}
    why: The ops accept both float8 dtypes, but round as for an integer. So 0.25 with a scale of 1 gives 0.
    case:
      op: quantize
      inputs:
        x: {values: [0.25]}
        scale: {values: [1]}
      args: {axis: 0, dtype: float8_e4m3fn}

  - id: torch-dequantize-subtracts-in-half
    title: dequantize with one scale rounds wide integers to the half dtype before it subtracts
    when:
      op: dequantize
      dtype: [int16, uint16, int32]
      result.dtype: halves
      args: {axis: null, block_size: 0}
    fails:
      - {gives: 'stored(stored(x) - between(zero_point, stored(zero_point))) * scale'}
      - {gives: stored(x) * scale}
    why: >-
      With a zero point of 32768, the uint16 32818 gives 0 in bfloat16 and not 50. With a scale for each
      channel it subtracts integers.
    case:
      op: dequantize
      inputs:
        x: {dtype: uint16, values: [32818]}
        scale: {values: 1}
        zero_point: {dtype: int32, values: 32768}
      args: {dtype: bfloat16}

  - id: torch-dequantize-wraps-int32
    title: dequantize of int32 with several scales wraps as it subtracts the zero point
    when: {op: dequantize, dtype: int32, zero_point.dtype: int32, scale.ndim: {min: 1}}
    fails: {at: abs(x) > 2147483000, gives: '-exact * between(0.999999, 1.000001)'}
    why: The difference is held in int32, so 2^31 - 1 with a zero point of -1 comes out negative.
    case:
      op: dequantize
      inputs:
        x: {dtype: int32, values: [2147483647]}
        scale: {values: [1]}
        zero_point: {dtype: int32, values: [-1]}
      args: {axis: 0}
