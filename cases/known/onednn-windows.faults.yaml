# oneDNN's convolution, pooling and normalization by channel on a CPU. Each was reproduced through the C API
# alone, with 3.2.0 and 3.13.4 unless its versions say otherwise.
backend: onednn
checked: "3.13.4"
faults:
  - id: onednn-convolution-bias-stride
    title: A convolution ignores the stride of its bias
    when: {op: [conv, conv_transpose], bias.layout: [strided, far, custom], bias.size: {min: 2}}
    fails: {output: values, instead: ignores strides}
    why: It accepts the descriptor, and then reads the bias as if it were dense.
    case:
      op: conv
      inputs:
        x: {shape: [1, 1, 1], fill: 1}
        weight: {shape: [2, 1, 1], fill: 1}
        bias: {values: [1, 2], layout: strided}

  - id: onednn-half-convolution-odd-channels
    title: In a bfloat16 convolution of an odd number of channels, an infinity makes NaN of its neighbours
    depends_on: a CPU with AVX-512's instructions for bfloat16
    when: {op: [conv, conv_transpose], dtype: bfloat16, holds: nonfinite, sizes.channels: {not: {multiple_of: 2}}}
    fails: {output: values, kind: nonfinite, got: nan}
    why: >-
      It multiplies channels in pairs, and pairs the last with whatever follows in memory, at a weight of 0. So
      [1, inf] by the filter [1, 1] gives NaN and not inf, and a window that ends just before the infinity is NaN too.
    case:
      op: conv
      inputs:
        x: {dtype: bfloat16, values: [[[1, inf]]]}
        weight: {dtype: bfloat16, values: [[[1, 1]]]}

  - id: onednn-max-pool-drops-nan
    title: max_pool drops NaN
    when: {op: max_pool, holds: nan}
    fails:
      - {instead: drops NaN}
      - {output: values, kind: nonfinite, got: &least '-3\.(3895314|4028235)e\+38'}
    why: It keeps a value only if that is greater than the maximum so far.
    category: documented
    documented_in: "API, Input validation notes: NaN may have unexpected consequences"
    case:
      op: max_pool
      inputs:
        x: {values: [[[1, nan]]]}
      args: {kernel: 2}

  - id: onednn-max-pool-of-minus-infinities
    title: max_pool of a window of minus infinities is finite
    when: {op: max_pool, result.holds: -inf}
    fails: {output: values, kind: nonfinite, got: *least}
    why: The maximum starts from the least finite value.
    case:
      op: max_pool
      inputs:
        x: {values: [[[-inf, -inf]]]}
      args: {kernel: 2}

  - id: onednn-half-pool-gradient
    title: The gradient of a pool in bfloat16 adds overlapping windows up in that dtype
    depends_on: a CPU on which oneDNN has bfloat16, such as one with AVX-512
    when: {op: [max_pool, avg_pool], dtype: bfloat16, grad: true, layout: [nhwc, nChw8c, nChw16c]}
    fails: {output: grad.x, kind: precision}
    why: An element that gets 256, 1 and 1 from three windows is left with 256.
    category: documented
    documented_in: "Pooling, Data Type Support: the accumulation data type of bf16 is bf16"
    case:
      op: avg_pool
      inputs:
        x: {dtype: bfloat16, shape: [1, 2, 1, 3], fill: 0, layout: nhwc}
      args: {kernel: [1, 3], stride: 1, padding: [0, 1]}
      grad: {values: [[[[3, 768, 3]], [[3, 768, 3]]]], layout: nhwc}

  - id: onednn-max-pool-gradient-of-a-large-window
    title: The gradient of max_pool in bfloat16 goes to the wrong elements if a window has 256 or more
    versions: "<3.13"
    checked: "3.2.0"
    depends_on: a CPU on which oneDNN has bfloat16, such as one with AVX-512
    when: {op: max_pool, dtype: bfloat16, grad: true, layout: [nhwc, nChw8c, nChw16c], length: {min: 256}}
    fails: {output: grad.x, instead: returns garbage}
    why: From that size on, the workspace holds its indices in 32 bits and not in 8. float32 is right.
    case:
      op: max_pool
      inputs:
        x: {dtype: bfloat16, values: [[[[0, 0], [0, 1]], [[0, 0], [0, 1]]]], layout: nhwc}
      args: {kernel: 17, stride: 1, padding: 8}
      grad: {shape: [1, 2, 2, 2], fill: 1, layout: nhwc}

  - id: onednn-group-norm-of-a-matrix
    title: Group normalization of a 2-D tensor reads and writes far past it
    versions: ">=3.3"
    when: {op: group_norm, ndim: 2}
    fails:
      - {instead: returns garbage}
      - {kind: [out-of-bounds, input-changed, crash]}
    why: >-
      It accepts a tensor with no spatial axis, and then works as if each channel held as many elements as there
      are channels. With gaps in the layout the values are right, but the weight's gradient is that many times too large.
    case:
      op: group_norm
      inputs:
        x: {shape: [3, 4], fill: arange}
      args: {num_groups: 2}
      out: {}
