# PaddlePaddle's static mode on graphs whose steps pass alone. Each was reproduced with paddlepaddle 3.3.1 alone.
backend: paddle-static
checked: "3.3.1"
device: cpu
faults:
  - id: paddle-any-infers-the-dtype-of-its-input
    title: A static graph takes the result of any and all for one of the input's dtype
    when: {step: {op: [any, all], dtype: {not: bool}}}
    fails:
      kind: unexpected-error
      message: >-
        does not match the type of data \(bool\)|different data type .*bool|must have the same data type
    why: The kernel gives bools, but the next op is chosen and checked for the dtype that the graph inferred.
    against_docs: "paddle.any: the result's data type is bool"
    case:
      inputs:
        x: {values: [1]}
      steps:
        - {name: every, op: all, inputs: {x: x}}
        - {name: number, op: astype, inputs: {x: every}, args: {dtype: int32}}

  - id: paddle-layer-norm-gradient-ignores-a-frozen-weight
    title: The gradient of layer_norm leaves out a weight that gets no gradient itself
    when: {frozen: layer_norm.weight, step: {op: layer_norm, grad: true, weight: true}}
    fails: {output: grad, instead: returns garbage}
    why: >-
      With stop_gradient on the weight, x gets the gradient of a layer_norm without one. For x = [0, 1, 5] and the
      weight [1, 2, 3], that of the sum is 0 and not [-0.13, 0.17, -0.03]. Dynamic mode does the same.
    case:
      inputs:
        x: {values: [[0, 1, 5]]}
        weight: {values: [1, 2, 3]}
      steps:
        - {name: normal, op: layer_norm, inputs: {x: x, weight: weight}}
      constants: [weight]
      grad: true

  - id: paddle-rms-norm-refuses-unknown-sizes
    title: fused_rms_norm refuses a weight of unknown size if the size of a row is known
    when: {dynamic: true, step: {op: rms_norm}}
    fails: {kind: unexpected-error, message: 'normalized size of Input\(X\) must equal .* size of Weight is \[-1\]'}
    why: Shape inference compares the row's length with -1.
    depends_on: AVX-512, which the kernel needs
    case:
      inputs:
        x: {values: [1, 2]}
        weight: {values: [1, 1]}
      steps:
        - {name: row, op: reshape, inputs: {x: x}, args: {shape: [1, 2]}}
        - {name: normal, op: rms_norm, inputs: {x: row, weight: weight}}
      dynamic: true
