# PyTorch's convolution, pooling, resampling and padding on a CPU.
# Each was reproduced with torch 2.13.0 alone.
backend: torch
checked: "2.13.0"
device: cpu
faults:
  - id: torch-antialias-to-one-column
    title: interpolate with antialias repeats the first row where the result has one column
    when: {op: interpolate, args.antialias: true, result.shape: [any, any, {min: 2}, 1]}
    fails: {output: values, kind: [value, nonfinite], instead: returns garbage}
    why: >-
      If the height changes, each row of the result is computed from the places and weights of the first.
      [[1, 1], [5, 5]] at the size [3, 1] gives 1, 1, 1. At [3, 2] its rows are 1, 3 and 5. The gradient is right.
    case:
      op: interpolate
      inputs:
        x: {values: [[[[1, 1], [5, 5]]]]}
      args: {size: [3, 1], mode: bilinear, antialias: true}

  - id: torch-avg-pool3d-ignores-padding
    title: avg_pool3d refuses an input that is smaller than the kernel, though its padding makes room
    when: {op: avg_pool, ndim: 5, args.padding: {min: 1}}
    fails: {kind: unexpected-error, message: 'input image \(T: .* smaller than kernel size'}
    why: avg_pool2d takes such an input, and the formula for the result's size in the docs allows it.
    case:
      op: avg_pool
      inputs:
        x: {shape: [1, 1, 1, 1, 1], fill: 27}
      args: {kernel: 3, stride: 1, padding: 1}

  - id: torch-half-conv-transpose
    title: a transposed convolution in half precision adds its taps up in that dtype
    backend: [torch, torch-compile]
    depends_on: a CPU on which oneDNN has no convolution in the dtype
    when: {op: [conv, conv_transpose], dtype: halves}
    fails:
      - {when: {op: conv_transpose}, output: values, kind: precision}
      - {when: {op: conv}, output: grad.x, kind: precision}
    why: >-
      Each tap's product is stored, and then added into the result. The gradient of a convolution for its
      input is the same sum. In float16, 3,000 ones by a filter of 3,000 ones peak at 2048.
    case:
      op: conv_transpose
      inputs:
        x: {dtype: float16, values: [[[1, 1, 2048]]]}
        weight: {dtype: float16, values: [[[1, 1, 1]]]}

  - id: torch-half-conv-weight-gradient
    title: a convolution in half precision adds its weight's gradient up over the batch in that dtype
    backend: [torch, torch-compile]
    depends_on: a CPU on which oneDNN has no convolution in the dtype
    when: {op: [conv, conv_transpose], dtype: halves, first_dimension: {min: 2}}
    fails:
      - {output: grad.weight, kind: precision}
      - {when: {op: conv, args.dilation: {min: 2}}, output: grad.bias, kind: precision}
    why: >-
      The total is rounded after each image. In float16, images of 2048, 1 and 1 give 2048. With a dilation,
      the same goes for the gradient of the bias.
    case:
      op: conv
      inputs:
        x: {dtype: float16, values: [[[2048]], [[1]], [[1]]]}
        weight: {dtype: float16, values: [[[1]]]}
      grad: true

  - id: torch-half-pool-gradient
    title: the gradient of a pool in half precision adds overlapping windows up in that dtype
    when:
      - {op: [max_pool, avg_pool, adaptive_avg_pool], dtype: halves}
      - {op: interpolate, args.mode: area, dtype: halves}
    fails: {output: grad.x, kind: precision}
    why: >-
      Each window's share is added straight into the gradient. In bfloat16, an element that gets 256, 1
      and 1 from three windows is left with 256.
    case:
      op: max_pool
      inputs:
        x: {dtype: bfloat16, values: [[[0, 1, 0]]]}
      args: {kernel: 3, stride: 1, padding: 1}
      grad: {values: [[[256, 1, 1]]]}

  - id: torch-half-adaptive-avg-pool3d
    title: adaptive_avg_pool3d in half precision accumulates in that dtype
    backend: [torch, torch-compile]
    when:
      - {op: adaptive_avg_pool, ndim: 5, dtype: halves}
      - {op: interpolate, args.mode: area, ndim: 5, dtype: halves}
    fails: {output: values, kind: precision}
    why: >-
      The means of a cube of 32 x 32 x 32 ones, at the size 2, are 0.5 in float16 and 0.0625 in bfloat16.
      In one and two dimensions the accumulator is wider.
    case:
      op: adaptive_avg_pool
      inputs:
        x: {dtype: bfloat16, values: [[[[[256, 1, 1, 0], [8, 8, 8, 8]]]]]}
      args: {output_size: [1, 2, 1]}

  - id: torch-half-replicate-gradient
    title: the gradient of replicate padding in half precision adds a margin up in that dtype
    when: {op: pad, args.mode: replicate, dtype: halves}
    fails: {output: grad.x, kind: precision}
    why: A margin of 3,000 gives its element the gradient 2048 in float16 and 256 in bfloat16, and not 3001.
    case:
      op: pad
      inputs:
        x: {dtype: bfloat16, values: [[[1]]]}
      args: {pad: [16, 0], mode: replicate}
      grad: {shape: [1, 1, 17], fill: 1, set: [{at: [0, 0, 0], value: 256}]}
