# oneDNN on a CPU. Each was reproduced through the C API alone, with 3.2.0 or 3.13.4, and with both unless
# its versions or `checked` say otherwise. A lower bound of 3.3 or 3.7 follows the last release seen without the fault:
# 3.3 to 3.5 and 3.7 to 3.10 were not tried.
backend: onednn
checked: "3.13.4"
faults:
  - id: onednn-extreme-of-infinities
    title: The maximum of minus infinities is finite, as is the minimum of infinities
    when:
      - {op: amax, result.holds: -inf}
      - {op: amin, result.holds: inf}
    fails: {kind: nonfinite, gives: sign(exact) * largest}
    why: The reduction starts from the dtype's least or greatest finite value, so amax of [-inf, -inf] is -3.4e38.
    against_docs: "Reduction: each element of the destination is the max or min of the source along the axes"
    case:
      op: amax
      inputs:
        x: {values: [-inf, -inf]}

  - id: onednn-int32-saturates-early
    title: An int32 result saturates at 2147483520
    when: {result.dtype: int32, result.greatest: {min: 2147483521}}
    fails: {gives: 'minimum(exact, 2147483520)'}
    why: >-
      A result is clamped while it is a float32, to the last float32 below 2^31. That is 127 short of the
      greatest int32.
    category: policy
    case:
      op: scaled_sum
      inputs:
        xs: [{dtype: int32, values: [1073741824]}, {dtype: int32, values: [0]}]
      args: {scales: [4, 1]}

  - id: onednn-matmul-of-no-terms
    title: matmul with an inner size of zero leaves its result unwritten
    when: {op: matmul, length: 0, result.empty: false}
    fails:
      - unwritten
      - {instead: returns garbage}
    why: The primitive does nothing if an operand is empty, though the result is not and should be zeros.
    case:
      op: matmul
      inputs:
        x: {shape: [2, 0], fill: 0}
        y: {shape: [0, 2], fill: 0}
      out: {}

  - id: onednn-log-softmax-logarithm
    title: log_softmax is off by up to 4e-6, and can be positive
    when: {op: log_softmax, length: {min: 2}}
    fails:
      - {kind: value, output: values, error: {max: 5e-6}}
      # In a half dtype the error is half an ulp plus 4e-6. These three cover that, from small results to large.
      - {kind: precision, output: values, error: {max: 8e-6}}
      - {kind: precision, output: values, error: {max: 1.3e-4}, ulps: {max: 0.77}}
      - {kind: precision, output: values, ulps: {max: 0.51}}
      - {output: grad, gives: grad - exp(y) * sum(grad)}
    why: >-
      The vectorised logarithm of the row's sum has an absolute error of up to 4e-6, which is a hundred
      float32 ulps of a result near -0.35. In bfloat16 it swamps a result near 0, and tips a rare other one to
      the wrong neighbour.
    category: policy
    case:
      op: log_softmax
      inputs:
        x: {values: [2, 0, 3]}

  - id: onednn-half-softmax
    title: softmax and log_softmax round an intermediate value to bfloat16
    versions: "<3.11"
    checked: "3.2.0"
    depends_on: a CPU on which oneDNN has bfloat16, such as one with AVX-512
    when: {op: [softmax, log_softmax], dtype: halves, length: {min: 2}}
    fails:
      - {when: {op: softmax}, output: values, gives: stored(exp(x - max(x))) / sum(exp(x - max(x)))}
      - {when: {op: log_softmax}, output: values, gives: stored(x - max(x)) - log(sum(exp(x - max(x))))}
      - {output: values, kind: precision, ulps: {max: 2}} # two roundings, wherever the first one falls
      - {output: grad, instead: rounds every step}
    why: The destination serves as scratch space between two passes, so each element is rounded twice.
    against_docs: "Data Types: no downconversions are allowed by default"
    case:
      op: softmax
      inputs:
        x: {dtype: bfloat16, values: [1, 2, 3]}

  - id: onednn-norm-destination-layout
    title: Layer normalization ignores its destination's layout
    when: {op: [layer_norm, rms_norm], out.layout: {not: [contiguous, offset, nchw, any]}, out: true}
    fails:
      - {output: values, instead: writes in another layout}
      - {kind: [unwritten, out-of-bounds]}
    why: >-
      The fast implementation is chosen by the source's layout alone, and writes rows one after another
      whatever the destination's descriptor says.
    against_docs: "Layer Normalization: the primitive works with an arbitrary data tensor"
    case:
      op: layer_norm
      inputs:
        x: {values: [[1, 2, 6], [4, 0, 2]]}
      out: {layout: transposed}

  - id: onednn-norm-upstream-layout
    title: Layer normalization's backward pass ignores the upstream gradient's layout
    when: {op: [layer_norm, rms_norm], grad: true, grad.layout: {not: [contiguous, offset, nchw]}}
    fails: {output: grad, instead: reads in another layout}
    why: The fast implementation is chosen by the source's layout alone, and reads the upstream in that layout.
    against_docs: "Layer Normalization: different formats for src, diff_dst and diff_src are functionally supported"
    case:
      op: layer_norm
      inputs:
        x: {values: [[1, 2, 6], [4, 0, 2]]}
      grad: {values: [[1, 2, 4], [8, 16, 32]], layout: transposed}

  - id: onednn-rms-norm-gradient
    title: The gradient of RMS normalization has layer normalization's term for the mean
    versions: ">=3.9"
    when: {op: rms_norm, grad: true}
    fails:
      output: grad.x
      gives: exact - sum(grad * weight) / n / sqrt(sum(x * x) / n + eps)
    why: >-
      It subtracts the mean of the upstream, though no mean was subtracted going forward. For [1, 2, 3, 4] with
      upstream [1, 0, 0, 0], each element of the gradient is 0.091 too small.
    against_docs: "Layer Normalization: RMSNorm skips re-centering the data"
    case:
      op: rms_norm
      inputs:
        x: {values: [[1, 2, 3, 4]]}
      grad: {values: [[1, 0, 0, 0]]}

  - id: onednn-norm-padding
    title: Layer normalization does not zero the padding of a blocked destination
    when:
      - {op: [layer_norm, rms_norm], out.layout: [nChw8c, nChw16c]}
      - {op: [layer_norm, rms_norm], out: false, layout: [nChw8c, nChw16c]}
      - {op: [layer_norm, rms_norm], out.layout: any, layout: [nChw8c, nChw16c]}
      - {op: [layer_norm, rms_norm], grad: true, layout: [nChw8c, nChw16c]}
    fails: {kind: layout, message: padding}
    why: >-
      The channels that fill up the last block keep what they held, in the result and in the gradient. The other
      primitives write zeros there in a result.
    case:
      op: layer_norm
      inputs:
        x: {shape: [1, 1, 1, 2], values: [1, 2], layout: nChw8c}
      out: {layout: nChw8c}

  - id: onednn-softmax-underflows-early
    title: softmax gives 0 for a result just above the least normal float32
    when: {op: softmax, spread: {min: 86}}
    fails: {kind: [value, precision], output: values, got: '0\.0', error: {max: 2e-38}}
    why: The vectorised exponential gives 0 below 1.7e-38, though float32 is normal down to 1.2e-38.
    category: policy
    case:
      op: softmax
      inputs:
        x: {values: [0, -87.25]}

  - id: onednn-softmax-gradient-overrun
    title: Softmax's backward pass writes past a gradient that is smaller than its padded upstream
    when:
      - op: [softmax, log_softmax]
        grad.layout: nChw8c
        shape: [any, {not: {multiple_of: 8}}, any, any]
        layout: {not: [nChw8c, nChw16c]}
      - op: [softmax, log_softmax]
        grad.layout: nChw16c
        shape: [any, {not: {multiple_of: 16}}, any, any]
        layout: {not: nChw16c}
    fails: {kind: out-of-bounds, message: beside its grad\.x}
    why: >-
      To zero the gradient's padding, it clears as many bytes as the upstream has. With two channels in nChw8c
      and a plain gradient, that is four times the buffer. A gradient whose layout oneDNN chooses is safe.
    against_docs: "Softmax: the primitive works with arbitrary data tensors"
    case:
      op: softmax
      inputs:
        x: {shape: [1, 2, 1, 1], values: [1, 2]}
      args: {axis: 1}
      out: {}
      grad: {shape: [1, 2, 1, 1], values: [1, 0], layout: nChw8c}

  - id: onednn-softmax-gradient-padding
    title: Softmax's backward pass does not zero padding that the gradient has and the upstream lacks
    when:
      - {op: [softmax, log_softmax], grad: true, layout: nChw8c, grad.layout: {not: [nChw8c, nChw16c]}}
      - {op: [softmax, log_softmax], grad: true, layout: nChw16c, grad.layout: {not: nChw16c}}
    fails: {kind: layout, message: padding of the blocked grad\.x}
    why: It looks at the upstream's descriptor to see whether the gradient has padding, and how much.
    case:
      op: softmax
      inputs:
        x: {shape: [1, 2, 1, 1], values: [1, 2], layout: nChw8c}
      args: {axis: 1}
      out: {layout: nChw8c}
      grad: {shape: [1, 2, 1, 1], values: [1, 0]}

  - id: onednn-softmax-destination-shape
    title: softmax and log_softmax take a destination of another shape than the source's
    when: {op: [softmax, log_softmax], switch: wrong_destination}
    fails: [missing-error, {kind: crash, message: Floating point exception}]
    why: >-
      The two descriptors are never compared, and the destination's dimensions are used for both. [1, 2, 3] into
      two elements gives the softmax of [1, 2], and an empty source makes it divide by zero.
    category: policy
    case:
      op: softmax
      inputs:
        x: {values: [1, 2, 3]}
      out: {shape: [2]}
      dialect: {wrong_destination: error}
      expect: {error: shape}

  - id: onednn-reduction-of-one-term
    title: A reduction over dimensions of size 1 is refused
    when: {op: [sum, mean, prod, amax, amin, vector_norm], length: 1}
    fails: {kind: unexpected-error, message: "reduction_primitive_desc_create: invalid_arguments"}
    why: >-
      A destination with the source's dimensions counts as an invalid argument, so a sum over a batch of one
      fails. The check is deliberate, but the Reduction page does not mention it.
    category: policy
    case:
      op: sum
      inputs:
        x: {values: [[1, 2]]}
      args: {axis: 0}

  - id: onednn-integers-accumulate-in-float32
    title: Integers along the last axes are accumulated in float32
    when:
      # A partial sum passes 2^24 only if the terms are large or many.
      - {op: [sum, mean], dtype: int32, along_last: true, magnitude: {min: 4096}, layout: &dense [contiguous, offset, nchw, sliced, custom]}
      - {op: [sum, mean], dtype: int32, along_last: true, length: {min: 4096}, layout: *dense}
      - {op: sum, dtype: [int8, uint8], result.dtype: int32, along_last: true, length: {min: 65536}, layout: *dense}
      - {op: prod, dtype: int32, along_last: true, result.magnitude: {min: 16777217}, layout: *dense}
    fails: {instead: computes in float32, error: {max: 1e9}}
    why: >-
      The fast implementation converts each term to float32 first, so the sum of 2^30 + 63 and -2^30 is 0, and that
      of four million bytes is 0.4% off.
    against_docs: "Accumulation mode: by default, integer primitives accumulate in s32"
    case:
      op: sum
      inputs:
        x: {dtype: int32, values: [1073741887, -1073741824]}

  - id: onednn-int32-product-loses-a-zero
    title: An int32 product with a zero among large factors is an extreme of int32
    when:
      - {op: prod, dtype: int32, along_last: true, result.holds: zero, length: {min: 6}, layout: *dense}
      - {op: prod, dtype: int32, ndim: 1, result.holds: zero, length: {min: 6}, layout: transposed}
    fails: {gives: ['where(any(x == 0), 2147483520, exact)', 'where(any(x == 0), -2147483648, exact)']}
    why: The fast implementation multiplies in float32, where the other factors overflow and the zero makes a NaN.
    against_docs: "Accumulation mode: by default, integer primitives accumulate in s32"
    case:
      op: prod
      inputs:
        x: {dtype: int32, shape: [256], fill: 1000, set: [{at: [255], value: 0}]}

  - id: onednn-int32-reduction-wraps
    title: An int32 sum or product wraps along some axes, and saturates along others
    versions: ">=3.7"
    when:
      - {op: [sum, prod], dtype: int32, result.magnitude: {min: 2147483647}, along_last: false}
      - {op: [sum, prod], dtype: int32, result.magnitude: {min: 2147483647}, adjacent_axes: false}
      - {op: [sum, prod], dtype: int32, result.magnitude: {min: 2147483647}, axis_sizes: 1}
      - op: [sum, prod]
        dtype: int32
        result.magnitude: {min: 2147483647}
        layout: {not: [contiguous, offset, nchw]}
      - op: [sum, prod]
        dtype: int32
        result.magnitude: {min: 2147483647}
        out.layout: [transposed, strided, sliced, far, custom, nhwc, nChw8c, nChw16c]
      - {op: prod, dtype: int32, result.dtype: [int8, uint8], result.magnitude: [127, 128, 255]}
    fails:
      - {dialect: {int_overflow: wrap, int_accumulator: result}}
      - {when: {op: sum}, gives: 'minimum(int32(sum(x)), 2147483520)'}
    why: >-
      The fast implementation, for the trailing axes of a dense tensor, accumulates in float32 and saturates.
      The general one overflows an int32, so a column of 65536 and 65536 has the product 0.
    category: policy
    case:
      op: prod
      inputs:
        x: {dtype: int32, values: [[65536, 1], [65536, 1]]}
      args: {axis: 0}

  - id: onednn-int32-mean-wraps
    title: The sum inside an int32 mean wraps along some axes
    versions: ">=3.7"
    when:
      - {op: mean, dtype: int32, magnitude: {min: 32768}, along_last: false}
      - {op: mean, dtype: int32, magnitude: {min: 32768}, adjacent_axes: false}
      - {op: mean, dtype: int32, magnitude: {min: 32768}, axis_sizes: 1}
      - {op: mean, dtype: int32, magnitude: {min: 32768}, layout: {not: [contiguous, offset, nchw]}}
      - {op: mean, dtype: int32, magnitude: {min: 32768}, out.layout: [transposed, strided, sliced, far, custom, nhwc, nChw8c, nChw16c]}
    fails: {gives: float32(float32(int32(sum(x))) / n)}
    why: >-
      The general implementation overflows an int32 before it divides, so a column of 2^30 and 2^30 has the mean
      -2^30. Along the trailing axes of a dense tensor the mean is right.
    category: policy
    case:
      op: mean
      inputs:
        x: {dtype: int32, values: [[1073741824, 1], [1073741824, 1]]}
      args: {axis: 0}

  - id: onednn-softmax-gradient-layout
    title: Softmax's backward pass ignores the gradient's layout when the result and the upstream share one
    when:
      - op: [softmax, log_softmax]
        layout: [nChw8c, nChw16c]
        out.layout: [contiguous, offset, nchw]
        grad.layout: [contiguous, offset, nchw]
        along_last: true
      - op: [softmax, log_softmax]
        layout: [nChw8c, nChw16c]
        out.layout: [contiguous, offset, nchw]
        grad.layout: [contiguous, offset, nchw]
        last_dimension: 1
    fails: {output: grad.x, instead: writes in another layout}
    why: >-
      Along the innermost axis it takes a dense path, which is chosen without a look at the gradient's
      descriptor and writes the gradient in the upstream's order.
    against_docs: "Softmax: the primitive works with arbitrary data tensors"
    case:
      op: softmax
      inputs:
        x: {shape: [1, 8, 1, 2], fill: 0, layout: nChw8c}
      args: {axis: 3}
      out: {}
      grad: {shape: [1, 8, 1, 2], values: [4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0]}

  - id: onednn-softmax-of-minus-infinities
    title: softmax of a row of minus infinities is zeros in some layouts, and NaN in others
    versions: ">=3.7"
    when: {op: softmax, holds: -inf, result.holds: nan}
    fails: {output: values, gives: 'where(max(x) == -inf, 0, exact)'}
    why: The general implementation divides by 1 where the row's sum is 0. The vectorised one gives NaN.
    category: policy
    case:
      op: softmax
      inputs:
        x: {values: [-inf, -inf], layout: strided}

  - id: onednn-matmul-vector-stride
    title: matmul ignores the strides of a 4-D operand that is a batch of rows or of columns
    versions: ">=3.3"
    depends_on: a CPU with AVX2 or AVX-512
    when:
      - {op: matmul, layout: [transposed, nhwc], shape: [1, {min: 2}, 1, {min: 2}]}
      - {op: matmul, y.layout: [transposed, nhwc], y.shape: [1, {min: 2}, 1, {min: 2}]}
      - {op: matmul, y.layout: [transposed, nhwc], y.shape: [1, {min: 2}, {min: 2}, 1]}
      - {op: matmul, y.layout: transposed, y.shape: [{min: 2}, 1, {min: 2}], ndim: 4}
      - {op: matmul, y.layout: transposed, y.shape: [{min: 2}, {min: 2}, 1], ndim: 4}
    fails: {instead: reads in another layout}
    why: >-
      The fast implementation accepts an operand whose batch is innermost in memory, and reads the wrong
      elements. The MatMul page asks for a stride of 1 along the rows or the columns, but other operands that
      have neither get the right answer.
    case:
      op: matmul
      inputs:
        x: {shape: [1, 2, 1, 2], values: [1, 2, 3, 4], layout: nhwc}
        y: {shape: [1, 2, 2, 1], fill: 1}

  - id: onednn-float64-reduction
    title: A reduction from or to float64 is accepted, and computes nothing
    versions: ">=3.7,<3.13"
    checked: "3.12"
    when:
      - {op: [sum, mean, prod, amax, amin], dtype: float64}
      - {op: [sum, mean, prod, amax, amin, vector_norm], result.dtype: float64}
    fails:
      - unwritten
      - {instead: returns garbage}
    why: >-
      The CPU engine has no float64, but the general implementation does not check. It reads NaN from such a
      source, and leaves such a destination unwritten. Other releases answer "unimplemented".
    case:
      op: sum
      inputs:
        x: {dtype: float64, values: [1, 2]}
      out: {}

  - id: onednn-norm-source-strides
    title: Layer normalization ignores the distance between its source's rows
    checked: "3.2.0"
    when: {op: [layer_norm, rms_norm], layout: [sliced, far, custom], rows: {min: 2}}
    fails:
      - {instead: reads in another layout}
      - {instead: reads and writes in another layout}
      - {when: {in_place: true}, kind: out-of-bounds}
      - {when: {in_place: true}, gives: x} # the rows that it never reaches
    why: >-
      The fast implementation asks only that the last stride is 1, and then reads the rows one after another. Given
      the left half of a matrix, it takes the right half of the first row for the second row.
    against_docs: "Layer Normalization: the primitive works with an arbitrary data tensor"
    case:
      op: layer_norm
      inputs:
        x: {values: [[1, 2, 6], [4, 0, 2]], layout: sliced}

  - id: onednn-int8-matmul-saturates
    title: An 8-bit matmul adds each two neighbouring products in 16 bits, which saturate
    checked: "3.2.0"
    depends_on: a CPU with AVX2 or AVX-512 but no VNNI
    when: {op: [matmul, scaled_matmul], dtype: [int8, uint8], y.dtype: int8, y.magnitude: {min: 65}, length: {min: 2}}
    fails: {instead: saturates pairs of products in int16}
    why: >-
      It adds 128 to a signed source and multiplies with VPMADDUBSW, whose result is an int16. So [127, 127] times
      [127, 127] is 255 in an int32 destination, and not 32,258. Weights within 7 bits are safe.
    category: documented
    documented_in: "Nuances of int8 Computations"
    case:
      op: matmul
      inputs:
        x: {dtype: int8, values: [[120, 125, 120, 125]]}
        y: {dtype: int8, values: [[110], [115], [-110], [-114]]}

  - id: onednn-matmul-unit-axis-stride
    title: matmul fails on some strides of an axis of size 1
    checked: "3.2.0"
    depends_on: a CPU on which oneDNN multiplies through its GEMM, such as one with AVX2 only
    when:
      - {op: matmul, any.odd_unit_stride: true}
      - {op: matmul, out.odd_unit_stride: true}
      - {op: matmul, out.layout: [transposed, nhwc], out.dimensions: 1}
    fails: {kind: unexpected-error, message: "dnnl_primitive_execute: invalid_arguments"}
    why: >-
      That stride goes to the GEMM as a leading dimension, which may then be too short. The primitive is created
      without complaint. The cache of primitives ignores such strides, so later calls of that shape fail too.
    case:
      op: matmul
      inputs:
        x: {shape: [1, 8], fill: 1}
        y: {shape: [8, 1], fill: 1, strides: [1, 3]}
